package memstore_test

import (
	"errors"
	"io"
	"testing"

	"github.com/ktier/ktier/internal/testing/memstore"
	"github.com/ktier/ktier/remotereader"
	"github.com/ktier/ktier/remotereader/storetest"
)

func TestConformance(t *testing.T) {
	storetest.Run(t, func(_ *testing.T, objects map[string][]byte) remotereader.Store {
		store := memstore.New()
		store.SetPageSize(300)
		for key, data := range objects {
			store.Put(key, data)
		}
		return memstore.Faulty(store, func(string, int64, int64) memstore.Fault { return memstore.Fault{} })
	})
}

func TestBodyFaults(t *testing.T) {
	store := memstore.New()
	store.Put("key", []byte("abcdef"))
	for _, c := range []struct {
		fault memstore.Fault
		want  string
		err   error
	}{
		{memstore.Fault{At: 2, Flip: 0x20}, "bcDef", nil},
		{memstore.Fault{At: 2, Cut: true}, "bc", remotereader.ErrUnavailable},
		{memstore.Fault{At: 5, Cut: true}, "bcdef", nil},
	} {
		body, err := memstore.Faulty(store, func(string, int64, int64) memstore.Fault { return c.fault }).ReadRange(t.Context(), "key", 1, 10)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := io.ReadAll(body); string(got) != c.want || !errors.Is(err, c.err) {
			t.Errorf("%+v: got %q and %v", c, got, err)
		}
	}
}
