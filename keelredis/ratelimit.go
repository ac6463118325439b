package keelredis

import (
	"context"
	"time"

	"github.com/keel/keel"
)

// TakeTokens implements keel.RateStore.
func (s *Store) TakeTokens(ctx context.Context, claim keel.TokenClaim) (keel.TokenGrant, error) {
	// These bounds change no result, and keep the script's arithmetic finite.
	perSecond, burst := max(1e-15, min(claim.PerSecond, 1e15)), min(float64(claim.Burst), 1e15)
	r, err := s.run(ctx, run{
		script: s.scripts.take, patience: callPatience,
		slot: s.slotFor("rate", claim.Policy, claim.Key), keys: []string{"bucket", "members"},
		args: []any{claim.Member, perSecond, burst, claim.Count, claim.Ahead, claim.Within.Microseconds()},
	})
	if err != nil {
		return keel.TokenGrant{}, err
	}
	grant := keel.TokenGrant{Count: r.count(), Balance: r.number(), Members: r.count(), Known: r.flag(), Receipt: r.text()}
	return grant, r.err
}

// ReturnTokens implements keel.RateStore.
func (s *Store) ReturnTokens(ctx context.Context, claim keel.TokenClaim, grant keel.TokenGrant, n int) error {
	_, err := s.run(ctx, run{
		script: s.scripts.giveBack, patience: backgroundPatience,
		slot: s.slotFor("rate", claim.Policy, claim.Key), keys: []string{"bucket"},
		args: []any{grant.Receipt, n},
	})
	return err
}

// ExchangePauses implements keel.RateStore.
func (s *Store) ExchangePauses(ctx context.Context, policy string, pauses map[string]time.Duration) (map[string]time.Duration, error) {
	var args []any
	for key, pause := range pauses {
		args = append(args, key, pause.Microseconds())
	}
	// The first call after an idle time waits for this.
	r, err := s.run(ctx, run{
		script: s.scripts.pauses, patience: callPatience,
		slot: s.slotFor("quota", policy), keys: []string{"pauses"}, args: args,
	})
	if err != nil {
		return nil, err
	}
	all := map[string]time.Duration{}
	for r.more() {
		key := r.text()
		all[key] = r.duration()
	}
	return all, r.err
}
