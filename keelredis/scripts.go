package keelredis

import (
	"context"
	_ "embed"
	"time"

	"github.com/redis/go-redis/v9"
)

// Each script says what it takes and returns. All start with common.lua.
var (
	//go:embed lua/common.lua
	commonLua string
	//go:embed lua/take.lua
	takeLua string
	//go:embed lua/return.lua
	returnLua string
	//go:embed lua/pauses.lua
	pausesLua string
	//go:embed lua/circuits.lua
	circuitsLua string
	//go:embed lua/set.lua
	setLua string
)

// These two are sent whole. The probe writes, so that it fails as our commands do
// on a Redis that is full or read-only.
const (
	probeLua = `return redis.call('SET', KEYS[1], 1, 'PX', 1000)`
	dropLua  = `local t = redis.call('TIME')
return redis.call('SET', KEYS[1], string.format('d%d', t[1] * 1e6 + t[2]), 'PX', ARGV[1])`
)

type scripts struct{ take, giveBack, pauses, circuits, set *redis.Script }

func loadScripts() scripts {
	script := func(source string) *redis.Script { return redis.NewScript(commonLua + source) }
	return scripts{script(takeLua), script(returnLua), script(pausesLua), script(circuitsLua), script(setLua)}
}

func (s *Store) probe(ctx context.Context, in slot) error {
	return s.client.Eval(ctx, probeLua, in.keys("probe")).Err()
}

// A run is one call of a script.
type run struct {
	script   *redis.Script
	slot     slot
	keys     []string
	args     []any
	patience time.Duration
}

// run returns the script's answer, which is a list of strings.
func (s *Store) run(ctx context.Context, r run) (*reply, error) {
	words, err := ask(ctx, s.link, r.slot, r.patience, func(ctx context.Context) ([]string, error) {
		return r.script.Run(ctx, s.client, r.slot.keys(r.keys...), r.args...).StringSlice()
	})
	return &reply{words: words}, err
}
