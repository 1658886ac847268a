package baton

import (
	"encoding/json"
	"net/url"
	"reflect"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// schemaOf is empty for a type that takes any text, or any value.
func schemaOf[T any]() (string, error) {
	schema, err := describe(reflect.TypeFor[T](), "#", map[reflect.Type]string{})
	if err != nil {
		return "", misfit("", err)
	}
	if schema.Type == "string" || (schema.Type == "" && schema.Types == nil) {
		return "", nil
	}
	text, err := json.Marshal(schema)
	return string(text), err
}

// describe says what checkFit takes. The library's own inference would forbid unknown fields, nil
// maps and types that hold themselves, so it is given only the scalars.
func describe(t reflect.Type, pointer string, enclosing map[reflect.Type]string) (*jsonschema.Schema, error) {
	if earlier, isRecursive := enclosing[t]; isRecursive {
		return &jsonschema.Schema{Ref: earlier}, nil
	}
	enclosing[t] = pointer
	defer delete(enclosing, t)
	if t.Kind() == reflect.Interface || (t != fileType && t != timeType && implements(t, unmarshalerType)) {
		return &jsonschema.Schema{}, nil
	}
	schema, err := describeValue(t, pointer, enclosing)
	switch {
	case err != nil || !isNullable(t):
	case schema.Ref != "":
		schema = &jsonschema.Schema{AnyOf: []*jsonschema.Schema{schema, {Type: "null"}}}
	case schema.Type != "":
		// With a list of types, a refusal names the very item that is at fault.
		schema.Type, schema.Types = "", []string{schema.Type, "null"}
	}
	return schema, err
}

func describeValue(t reflect.Type, pointer string, enclosing map[reflect.Type]string) (schema *jsonschema.Schema, err error) {
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		return describe(t.Elem(), pointer, enclosing)
	case t == fileType:
		return describe(reflect.TypeFor[fileReference](), pointer, enclosing)
	case t == numberType:
		return &jsonschema.Schema{Type: "number"}, nil
	case t == timeType:
		return &jsonschema.Schema{Type: "string", Format: "date-time"}, nil
	case implements(t, textUnmarshalerType) || isBytes(t):
		return &jsonschema.Schema{Type: "string"}, nil
	case kind == reflect.Map:
		schema = &jsonschema.Schema{Type: "object"}
		schema.AdditionalProperties, err = describe(t.Elem(), pointer+"/additionalProperties", enclosing)
		return schema, err
	case kind == reflect.Slice || kind == reflect.Array:
		schema = &jsonschema.Schema{Type: "array"}
		if kind == reflect.Array {
			schema.MinItems, schema.MaxItems = new(t.Len()), new(t.Len())
		}
		schema.Items, err = describe(t.Elem(), pointer+"/items", enclosing)
		return schema, err
	case kind != reflect.Struct:
		return jsonschema.ForType(t, nil)
	}
	schema = &jsonschema.Schema{Type: "object", Properties: map[string]*jsonschema.Schema{}}
	for _, field := range fieldsOf(t) {
		step := url.PathEscape(strings.NewReplacer("~", "~0", "/", "~1").Replace(field.name))
		property, err := describe(field.written, pointer+"/properties/"+step, enclosing)
		if err != nil {
			return nil, err
		}
		property.Description = field.description
		schema.Properties[field.name], schema.PropertyOrder = property, append(schema.PropertyOrder, field.name)
		if !field.isOptional {
			schema.Required = append(schema.Required, field.name)
		}
	}
	return schema, nil
}
