package config

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/keel/keel"
	"github.com/keel/keel/cache"
	"github.com/keel/keel/internal/settings"
)

// A Store can serve every policy that shares its state, as a *keelredis.Store does.
type Store interface {
	keel.RateStore
	keel.BreakerStore
	cache.Store
}

// storeInto reads the name of one of File.Stores into a policy's field.
func (l *loader) storeInto(field reflect.Value) reader {
	return func(n *yaml.Node) error {
		name, err := scalar(n, parseText)
		store, found := l.Stores[name]
		switch {
		case err != nil:
			return errors.New("must be the name of one of the program's stores")
		case len(l.Stores) == 0:
			return fmt.Errorf("names %s, but the program gives no File.Stores", quote(name))
		case !found:
			return fmt.Errorf("names %s, which is not in File.Stores; %s", quote(name), suggest(name, slices.Collect(maps.Keys(l.Stores))))
		case settings.IsNil(store):
			return fmt.Errorf("names %s, which is nil in File.Stores", quote(name))
		}
		field.Set(reflect.ValueOf(store))
		return nil
	}
}
