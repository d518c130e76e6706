package table

import (
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/ktier/ktier/internal/schema/column"
	"github.com/ktier/ktier/job/table/internal/icetable"
)

var primitives = map[column.Kind]iceberg.Type{
	column.Bool: primitive.Bool, column.Int: primitive.Int32, column.Long: primitive.Int64, column.Float: primitive.Float32, column.Double: primitive.Float64,
	column.String: primitive.String, column.Binary: primitive.Binary, column.Date: primitive.Date, column.Time: primitive.Time,
	column.Timestamp: primitive.Timestamp, column.TimestampTZ: primitive.TimestampTz,
}

// outline returns a type without its fields, and those.
func outline(t iceberg.Type) (column.Type, []iceberg.NestedField) {
	switch t := t.(type) {
	case nil:
	case *iceberg.StructType:
		return column.Type{Kind: column.Struct}, t.Fields()
	case *iceberg.ListType:
		return column.Type{Kind: column.List}, t.Fields()
	case *iceberg.MapType:
		return column.Type{Kind: column.Map}, t.Fields()
	case iceberg.DecimalType:
		return column.Type{Kind: column.Decimal, Precision: t.Precision(), Scale: t.Scale()}, nil
	default:
		for kind, each := range primitives {
			if each.Equals(t) {
				return column.Type{Kind: kind}, nil
			}
		}
	}
	return column.Type{}, nil
}

// valuesOf returns the table's current schema as a type that values can be merged into.
func valuesOf(meta *icetable.Metadata) (column.Type, error) {
	stored, err := readOrigins(meta.Properties)
	if err != nil {
		return column.Type{}, err
	}
	values := column.Type{Kind: column.Struct}
	for _, f := range meta.CurrentSchema().Fields() {
		field, ok := column.Field{Name: f.Name, ID: f.ID}, true
		if !isOwn(f.Name) {
			field, ok = valueField(f, stored)
		}
		if !ok {
			return values, fmt.Errorf("its column %s has been made required, or a part of it has, and any field of a record may be null", f.Name)
		}
		values.Fields = append(values.Fields, field)
	}
	for _, name := range reserved {
		values.Fields = append(values.Fields, column.Field{Name: name})
	}
	return values, nil
}

// valueField reports false for a field that cannot take nulls. One that another engine added, and
// that has a part which we cannot write, is of kind Other.
func valueField(f iceberg.NestedField, stored origins) (_ column.Field, ok bool) {
	t, inner := outline(f.Type)
	for i, each := range inner {
		each.Required = each.Required && (t.Kind != column.Map || i > 0)
		child, ok := valueField(each, stored)
		if !ok || t.Kind != column.Struct && len(column.NewBatch(child.Type).Columns) == 0 {
			return column.Field{Name: f.Name, ID: f.ID}, !f.Required && stored[f.ID] == nil
		}
		t.Fields = append(t.Fields, child)
	}
	return column.Field{Name: f.Name, ID: f.ID, Type: t, Origins: stored[f.ID]}, !f.Required
}

// ownField returns one of our own columns with the table's IDs, and notes which of those are required.
func ownField(want, stored iceberg.NestedField, required map[int]bool) (_ column.Field, ok bool) {
	t, inner := outline(want.Type)
	storedType, storedInner := outline(stored.Type)
	if storedType.Kind != t.Kind || len(storedInner) != len(inner) || stored.Name != want.Name || stored.Required && !want.Required {
		return column.Field{}, false
	}
	for i := range inner {
		child, ok := ownField(inner[i], storedInner[i], required)
		if !ok {
			return child, false
		}
		t.Fields = append(t.Fields, child)
	}
	required[stored.ID] = want.Required
	return column.Field{Name: stored.Name, ID: stored.ID, Type: t}, true
}

// A schemaBuilder turns a merged type back into Iceberg's, and gives IDs to its new fields.
type schemaBuilder struct {
	old     *iceberg.Schema
	lastID  int
	origins origins
}

func (b *schemaBuilder) fields(t column.Type) (fields []iceberg.NestedField) {
	for _, f := range slices.DeleteFunc(slices.Clone(t.Fields), func(f column.Field) bool { return f.ID == 0 && f.Type.Kind == column.Other }) {
		field, found := b.old.FindFieldByID(f.ID)
		if !found {
			b.lastID++
			field = iceberg.NestedField{ID: b.lastID, Name: f.Name}
		}
		if f.Type.Kind != column.Other {
			field.Type = b.typeOf(f.Type)
		}
		if f.Origins != nil {
			b.origins[field.ID] = f.Origins
		}
		fields = append(fields, field)
	}
	return fields
}

func (b *schemaBuilder) typeOf(t column.Type) iceberg.Type {
	switch inner := b.fields(t); t.Kind {
	case column.Struct:
		return &iceberg.StructType{FieldList: inner}
	case column.List:
		return &iceberg.ListType{ElementID: inner[0].ID, Element: inner[0].Type}
	case column.Map:
		return &iceberg.MapType{KeyID: inner[0].ID, KeyType: inner[0].Type, ValueID: inner[1].ID, ValueType: inner[1].Type}
	case column.Decimal:
		return iceberg.DecimalTypeOf(t.Precision, t.Scale)
	}
	return primitives[t.Kind]
}
