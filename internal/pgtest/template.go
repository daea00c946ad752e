package pgtest

import (
	"sync"
	"testing"
)

var template struct {
	once sync.Once
	name string
	err  error
}

// NewPreparedDatabase is [NewDatabase] with what prepare puts in it. Only the first
// call in a process runs prepare, and the others copy its result, which is far quicker.
func NewPreparedDatabase(t testing.TB, prepare func(url string) error) string {
	t.Helper()
	awaitShared(t)
	template.once.Do(func() {
		if template.name, template.err = createDatabase("template0"); template.err == nil {
			template.err = prepare(withDatabase(*shared.url, template.name))
		}
	})
	if template.err != nil {
		t.Fatalf("pgtest: prepare a database: %v", template.err)
	}
	return copyDatabase(t, template.name)
}

func dropTemplate() error {
	if template.name == "" {
		return nil
	}
	return administer("DROP DATABASE IF EXISTS " + template.name + " WITH (FORCE)")
}
