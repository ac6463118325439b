package config_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAStoreThatIsNotThereIsNamed(t *testing.T) {
	for item, want := range map[string]string{
		"breaker: {store: mian}":    `breaker.store names "mian", which is not in File.Stores; did you mean "main"?`,
		"cache: {store: broken}":    `cache.store names "broken", which is nil in File.Stores`,
		"breaker: {store: {db: 1}}": "breaker.store must be the name of one of the program's stores",
	} {
		assert.Equal(t, want, problemsOf(t, withItem(item))[0].Cause)
	}

	file := fileOf(t, withItem("rate_limit: {per_second: 1, store: 'redis://user:s3cret@host'}"))
	file.Stores = nil
	_, err := file.Load()
	assert.ErrorContains(t, err, "the program gives no File.Stores")
	assert.NotContains(t, err.Error(), "s3cret")
}
