package table

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"github.com/ktier/ktier/internal/schema/column"
)

// originsPrefix starts the name of each property that has origins. A change adds a property and replaces
// none, since a catalog cannot refuse a commit because a rival has just changed a property.
const originsPrefix = "ktier.origins"

// origins are the writers' fields that fill each column, by the column's ID.
type origins map[int][]column.Origin

// originProperties returns their names, oldest first.
func originProperties(properties iceberg.Properties) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(properties)), func(name string) bool { return !strings.HasPrefix(name, originsPrefix) })
}

// readOrigins goes by a column's latest list, and puts before it whatever only a rival's has.
func readOrigins(properties iceberg.Properties) (origins, error) {
	all := make(origins)
	for _, name := range originProperties(properties) {
		var changed origins
		if json.Unmarshal([]byte(properties[name]), &changed) != nil {
			return nil, fmt.Errorf("its %s is damaged", name)
		}
		for id, list := range changed {
			all[id] = append(slices.DeleteFunc(all[id], func(o column.Origin) bool { return slices.Contains(list, o) }), list...)
		}
	}
	return all, nil
}

// added returns the property that gives a table these origins, or nil if it has them.
func (o origins) added(properties iceberg.Properties) (iceberg.Properties, error) {
	stored, err := readOrigins(properties)
	changed := maps.Clone(o)
	if maps.DeleteFunc(changed, func(id int, list []column.Origin) bool { return slices.Equal(list, stored[id]) }); err != nil || len(changed) == 0 {
		return nil, err
	}
	text, err := json.Marshal(changed)
	sum := sha256.Sum256(text)
	return iceberg.Properties{fmt.Sprintf("%s.%06d.%x", originsPrefix, len(originProperties(properties)), sum[:4]): string(text)}, err
}
