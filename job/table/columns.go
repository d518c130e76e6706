package table

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/apache/iceberg-go"

	"github.com/ktier/ktier/internal/schema"
	"github.com/ktier/ktier/internal/schema/column"
	"github.com/ktier/ktier/job/table/internal/icetable"
	"github.com/ktier/ktier/job/table/internal/parquetfile"
)

// columns makes room in the table for each schema that a run meets. That is a commit of its own,
// before any file has the new columns, so rivals cannot give one ID to two fields.
type columns struct {
	table  *icetable.Table
	mu     sync.Mutex // is held through a change
	layout atomic.Pointer[layout]
}

// A layout is the table's columns at one moment, which take the values of all its writers. It never changes.
type layout struct {
	values  column.Type     // with the other columns as names only
	kafka   []column.Column // the IDs and types of the leaves that are not the values'
	row     column.Type
	parquet *parquetfile.Schema

	// A writer keeps its number in later layouts.
	writers []*schema.Writer
	numbers map[*schema.Writer]int32
}

func openColumns(t *icetable.Table) (*columns, error) {
	c := &columns{table: t}
	c.layout.Store(new(layout))
	return c, c.adopt(t.Metadata(), nil)
}

// admit returns the number of a writer, once the table can hold its values.
func (c *columns) admit(ctx context.Context, w *schema.Writer) (int32, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.layout.Load()
	if number, ok := l.numbers[w]; ok {
		return number, nil
	}
	return int32(len(l.writers)), c.evolve(ctx, append(slices.Clip(l.writers), w), len(l.kafka) == kafkaLeaves)
}

func (c *columns) addRawTimestamp(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if l := c.layout.Load(); len(l.kafka) < kafkaLeaves {
		return c.evolve(ctx, l.writers, true)
	}
	return nil
}

// evolve merges all the writers each time, since another engine may have dropped a column.
func (c *columns) evolve(ctx context.Context, writers []*schema.Writer, rawTimestamp bool) error {
	change := func(meta *icetable.Metadata) (icetable.Change, error) { return changeFor(meta, writers, rawTimestamp) }
	for {
		meta := c.table.Metadata()
		if needed, err := change(meta); err == nil && needed.IsZero() {
			return c.adopt(meta, writers)
		}
		if err := c.table.Update(ctx, change); err != nil {
			return err
		}
		if next := c.table.Metadata(); next.CurrentSchemaID == meta.CurrentSchemaID && len(originProperties(next.Properties)) == len(originProperties(meta.Properties)) {
			return fmt.Errorf("the catalog has not kept the columns that it was given, or the property %s", originsPrefix)
		}
	}
}

func changeFor(meta *icetable.Metadata, writers []*schema.Writer, rawTimestamp bool) (c icetable.Change, err error) {
	values, err := valuesOf(meta)
	if err != nil {
		return c, err
	}
	current, changed := meta.CurrentSchema(), false
	for _, w := range writers {
		t, err := w.Type()
		if err != nil {
			return c, err
		}
		var grown bool
		if values, grown, err = column.Merge(values, t); err != nil {
			return c, fmt.Errorf("%s does not fit the table: %w", w.Name, err)
		}
		changed = changed || grown
	}
	_, hasRaw := current.FindFieldByName(rawTimestampField.Name)
	if !changed && (hasRaw || !rawTimestamp) {
		return c, nil
	}
	b := schemaBuilder{old: current, lastID: meta.LastColumnID, origins: make(origins)}
	fields := b.fields(values)
	if raw := rawTimestampField; rawTimestamp && !hasRaw {
		raw.ID = b.lastID + 1
		fields = append(fields, raw)
	}
	// The values' fields come first, where a reader of a few rows looks.
	own := slices.DeleteFunc(slices.Clone(fields), func(f iceberg.NestedField) bool { return !isOwn(f.Name) })
	fields = append(slices.DeleteFunc(fields, func(f iceberg.NestedField) bool { return isOwn(f.Name) }), own...)
	id := 0
	for _, s := range meta.Schemas {
		id = max(id, s.ID+1)
	}
	c.Properties, err = b.origins.added(meta.Properties)
	if next := iceberg.NewSchemaWithIdentifiers(id, current.IdentifierFieldIDs, fields...); !next.Equals(current) {
		c.Schema = next
	}
	return c, err
}

func isOwn(name string) bool {
	return name == rawTimestampField.Name || slices.ContainsFunc(kafkaFields, func(f iceberg.NestedField) bool { return f.Name == name })
}

// adopt takes the layout of a table that has room for the writers.
func (c *columns) adopt(meta *icetable.Metadata, writers []*schema.Writer) (err error) {
	l := &layout{writers: writers, numbers: make(map[*schema.Writer]int32)}
	for i, w := range writers {
		l.numbers[w] = int32(i)
	}
	if err := refuseForeign(meta); err != nil {
		return err
	}
	if l.values, err = valuesOf(meta); err != nil {
		return err
	}
	own, required := column.Type{Kind: column.Struct}, make(map[int]bool)
	for _, want := range append(slices.Clip(kafkaFields), rawTimestampField) {
		f, found := meta.CurrentSchema().FindFieldByName(want.Name)
		if !found && want.Name == rawTimestampField.Name {
			break
		}
		field, ok := ownField(want, f, required)
		if !ok {
			return fmt.Errorf("its column %s has been dropped, renamed or changed, and ktier needs it", want.Name)
		}
		own.Fields = append(own.Fields, field)
	}
	l.kafka = column.NewBatch(own).Columns
	l.row = column.Type{Kind: column.Struct, Fields: append(withoutOrigins(l.values).Fields, own.Fields...)}
	if old := c.layout.Load(); reflect.DeepEqual(old.row, l.row) {
		l.parquet = old.parquet // so that open files go on
	} else {
		l.parquet = parquetfile.NewSchema(l.row, required)
	}
	c.layout.Store(l)
	return nil
}

func withoutOrigins(t column.Type) column.Type {
	t.Fields = slices.Clone(t.Fields)
	for i := range t.Fields {
		t.Fields[i].Origins, t.Fields[i].Type = nil, withoutOrigins(t.Fields[i].Type)
	}
	return t
}
