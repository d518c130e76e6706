package table

import (
	"maps"
	"reflect"
	"testing"

	"github.com/apache/iceberg-go"

	"github.com/ktier/ktier/internal/schema/column"
)

func TestRivalsThatRenameFieldsKeepEachOthersOrigins(t *testing.T) {
	named := func(names ...string) (list []column.Origin) {
		for _, name := range names {
			list = append(list, column.Origin{Name: name})
		}
		return list
	}
	table := iceberg.Properties{versionProperty: version}
	commit := func(rivals ...origins) {
		seen := maps.Clone(table)
		for _, o := range rivals {
			added, err := o.added(seen)
			must(t, err)
			maps.Copy(table, added)
		}
	}
	commit(origins{1: named("a"), 2: named("b")})
	commit(origins{1: named("a", "new a"), 2: named("b")}, origins{1: named("a"), 2: named("old b", "b"), 3: named("c")})
	got, err := readOrigins(table)
	must(t, err)
	if want := (origins{1: named("a", "new a"), 2: named("old b", "b"), 3: named("c")}); !reflect.DeepEqual(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
	commit(origins{3: named("c", "d")}, origins{3: named("c", "e")})
	got, err = readOrigins(table)
	if added, _ := got.added(table); err != nil || len(got[3]) != 3 || added != nil {
		t.Errorf("after two new names for one column, got %v and %v, and %v is to be added", got, err, added)
	}
}
