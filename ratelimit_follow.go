package keel

import (
	"encoding/hex"
	"net/http"
	"time"

	"github.com/keel/keel/internal/call"
	"github.com/keel/keel/internal/credential"
	"github.com/keel/keel/internal/mono"
	"github.com/keel/keel/internal/pace"
	"github.com/keel/keel/internal/table"
)

// follow sends a call within its tenant's quota, and learns from the answer.
func (t *rateLimitTransport) follow(c call.Call, key table.Key, maxWait time.Duration) (resp *http.Response, err error) {
	tenant := t.limits.Get().quotas.Pin(tenantKey(key, c.Req))
	defer tenant.Unpin()
	t.heedFleet(c, key, tenant)
	for began, left := mono.Now(), maxWait; ; left = maxWait - mono.Now().Sub(began) {
		if admitted, err := t.admit(c, key, tenant, left); admitted {
			break
		} else if err != nil {
			return nil, err
		}
	}

	sentAt := mono.Now()
	defer func() {
		if IsRefusal(err) {
			tenant.Value.Unsent()
			return
		}
		pause, reason := tenant.Value.Answer(sentAt, resp)
		t.sharePause(tenant)
		if pause > 0 {
			t.events.reportOutcome(c, resp, nil, Event{Kind: QuotaPaused, Reason: reason, Key: key.String(), Duration: pause})
		}
	}()
	return t.Next.Serve(c)
}

// admit waits for the tenant's quota first, so that a tenant who has none holds up
// no other in the line for tokens. If there is a pause meanwhile, the call is not
// admitted, and there is no error.
func (t *rateLimitTransport) admit(c call.Call, key table.Key, tenant *table.Entry[quotaLine], maxWait time.Duration) (admitted bool, err error) {
	result := tenant.Value.Pass(c, &tenant.Value.Quota, maxWait)
	if result.RetryAfter == 0 {
		defer func() {
			if !admitted {
				tenant.Value.Unsent()
			}
		}()
	}
	if result != (pace.Result{}) {
		if err := t.verdict(c, key.String(), "quota", result); err != nil {
			return false, err
		}
	}
	if err := t.takeToken(c, key, maxWait-result.Waited); err != nil {
		return false, err
	}
	t.heedFleet(c, key, tenant)
	return tenant.Value.Status().PausedFor == 0, nil
}

// tenantKey narrows key to req's credentials, by a digest of them.
func tenantKey(key table.Key, req *http.Request) table.Key {
	tenant := credential.Tenant(req)
	if tenant == (credential.Print{}) {
		return key
	}
	return table.Named(key.String() + " #" + hex.EncodeToString(tenant[:8]))
}
