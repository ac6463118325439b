package keelredis

import (
	"context"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/keel/keel/cache"
)

// Each variant of a resource has a key of its own, and so its own expiry. Its value
// starts with the resource's generation, and counts only while that is current.
// To drop a resource is to start a new generation.

// dropBatch is how many resources one round trip drops.
const dropBatch = 256

// GetEntry implements cache.Store.
func (s *Store) GetEntry(ctx context.Context, resource, variant string) ([]byte, error) {
	in := s.slotFor("cache", resource)
	values, err := ask(ctx, s.link, in, callPatience, func(ctx context.Context) ([]any, error) {
		return s.client.MGet(ctx, in.keys("generation", "entry:"+variant)...).Result()
	})
	if len(values) != 2 {
		return nil, err
	}
	generation, current := values[0].(string)
	stored, _ := values[1].(string)
	if value, ok := strings.CutPrefix(stored, generation+" "); current && ok {
		return []byte(value), nil
	}
	return nil, nil
}

// SetEntry implements cache.Store.
func (s *Store) SetEntry(ctx context.Context, entry cache.Entry) error {
	_, err := s.run(ctx, run{
		script: s.scripts.set, patience: callPatience,
		slot: s.slotFor("cache", entry.Resource), keys: []string{"generation", "entry:" + entry.Variant},
		args: []any{entry.Value, max(1, entry.TTL.Milliseconds()), entry.Elapsed.Microseconds()},
	})
	return err
}

// DropEntries implements cache.Store.
func (s *Store) DropEntries(ctx context.Context, resources ...string) error {
	for batch := range slices.Chunk(slices.Clone(resources), dropBatch) {
		_, err := ask(ctx, s.link, s.slotFor("cache", batch[0]), callPatience, func(ctx context.Context) ([]redis.Cmder, error) {
			return s.client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
				for _, resource := range batch {
					pipe.Eval(ctx, dropLua, s.slotFor("cache", resource).keys("generation"), cache.MaxElapsed.Milliseconds())
				}
				return nil
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}
