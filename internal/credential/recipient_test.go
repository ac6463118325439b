package credential_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/keel/keel/internal/credential"
)

func TestARecipientIsOneServerAndShowsNoSecret(t *testing.T) {
	for text, want := range map[string]string{
		"https://a.test/%s3cret":  "is not a URL",
		"a.test/s3cret":           "must be http:// or https://",
		"https://a.test:99999":    "valid port",
		"https://*.a.test":        "wildcard",
		"https://s3cret@a.test":   "userinfo",
		"https://a.test?k=s3cret": "query",
		"https://a.test#":         "fragment",
	} {
		u, problem := credential.ParseRecipient(text)
		assert.Nil(t, u, text)
		assert.Contains(t, problem, want)
		assert.NotContains(t, problem, "s3cret")
		assert.Equal(t, []string{"https://a.test:8443/v1", "(invalid)"},
			credential.Printable([]string{"https://a.test:8443/v1", text}, credential.ParseRecipient))
	}
}
