package baton

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
)

var (
	fileType            = reflect.TypeFor[File]()
	numberType          = reflect.TypeFor[json.Number]()
	timeType            = reflect.TypeFor[time.Time]()
	unmarshalerType     = reflect.TypeFor[json.Unmarshaler]()
	textUnmarshalerType = reflect.TypeFor[encoding.TextUnmarshaler]()
)

func implements(t, behavior reflect.Type) bool { return reflect.PointerTo(t).Implements(behavior) }

// A nil of these kinds is written as null.
func isNullable(t reflect.Type) bool {
	return slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Interface, reflect.Slice, reflect.Map}, t.Kind())
}

// These are written in base64.
func isBytes(t reflect.Type) bool {
	return t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8 &&
		!implements(t.Elem(), unmarshalerType) && !implements(t.Elem(), textUnmarshalerType)
}

// field is a struct's field as encoding/json sees it.
type field struct {
	name, description string
	index             []int
	written           reflect.Type
	isOptional        bool
}

// fieldsOf has the fields of embedded structs too, unless a shallower one has their name.
func fieldsOf(t reflect.Type, outer ...reflect.Type) []field {
	var fields, promoted []field
	for declared := range t.Fields() {
		tag := declared.Tag.Get("json")
		name, rest, _ := strings.Cut(tag, ",")
		options, target := strings.Split(rest, ","), declared.Type
		isPointer := target.Kind() == reflect.Pointer
		if isPointer {
			target = target.Elem()
		}
		embedsStruct := declared.Anonymous && target.Kind() == reflect.Struct
		switch {
		case tag == "-" || (!declared.IsExported() && !embedsStruct):
		case embedsStruct && name == "":
			if slices.Contains(outer, target) {
				continue
			}
			for _, inner := range fieldsOf(target, append(outer, t)...) {
				inner.index, inner.isOptional = slices.Concat(declared.Index, inner.index), inner.isOptional || isPointer
				promoted = append(promoted, inner)
			}
		default:
			written := declared.Type
			if zero := reflect.Zero(target); slices.Contains(options, "string") &&
				(zero.CanInt() || zero.CanUint() || zero.CanFloat() || target.Kind() == reflect.Bool || target.Kind() == reflect.String) {
				written = reflect.TypeFor[string]()
			}
			isOptional := isPointer || slices.Contains(options, "omitempty") || slices.Contains(options, "omitzero")
			fields = append(fields, field{cmp.Or(name, declared.Name), declared.Tag.Get("jsonschema"), declared.Index, written, isOptional})
		}
	}
	slices.SortStableFunc(promoted, func(a, b field) int { return len(a.index) - len(b.index) })
	for _, inner := range promoted {
		if !slices.ContainsFunc(fields, func(known field) bool { return known.name == inner.name }) {
			fields = append(fields, inner)
		}
	}
	return fields
}

// visit finds the files and the scalars in a value, each with its path.
func visit(root any, found func(path string, leaf reflect.Value)) {
	// A value that holds itself must not be followed for ever.
	within := map[reflect.Value]bool{}
	var walk func(path string, value reflect.Value)
	walk = func(path string, value reflect.Value) {
		if !value.IsValid() || within[value] || isBytes(value.Type()) {
			return
		}
		within[value] = true
		defer delete(within, value)
		switch kind := value.Kind(); {
		case kind == reflect.Pointer || kind == reflect.Interface:
			walk(path, value.Elem())
		case kind == reflect.Slice || kind == reflect.Array:
			for index := range value.Len() {
				walk(fmt.Sprintf("%s/%d", path, index), value.Index(index))
			}
		case kind == reflect.Map:
			for key, member := range value.Seq2() {
				walk(fmt.Sprintf("%s/%v", path, key), member)
			}
		case kind == reflect.Struct && value.Type() != fileType:
			for _, field := range fieldsOf(value.Type()) {
				if member, err := value.FieldByIndexErr(field.index); err == nil {
					walk(path+"/"+field.name, member)
				}
			}
		default:
			found(path, value)
		}
	}
	walk("", reflect.ValueOf(root))
}
