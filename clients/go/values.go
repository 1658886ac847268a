package baton

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
)

// write also gives the files in the value, which have yet to be uploaded.
func write(value any) (string, []File, error) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		var place string
		visit(value, func(path string, leaf reflect.Value) {
			isBadFloat := leaf.CanFloat() && (math.IsNaN(leaf.Float()) || math.IsInf(leaf.Float(), 0))
			if isBadFloat || (leaf.Type() == numberType && !json.Valid([]byte(cmp.Or(leaf.String(), "0")))) {
				place = cmp.Or(place, path)
			}
		})
		return "", nil, misfit(place, err)
	}
	return strings.TrimSuffix(text.String(), "\n"), filesOf(value, text.String()), nil
}

func read[T any](text string, from origin) (T, error) {
	var value, none T
	data := []byte(cmp.Or(strings.TrimSpace(text), "null"))
	if err := checkFit(data, reflect.TypeFor[T](), ""); err != nil {
		return none, err
	}
	if err := decode(data, &value); err != nil {
		return none, misfit("", err)
	}
	for _, file := range filesOf(value, text) {
		file.source.origin = from
	}
	return value, nil
}

// decode keeps every digit of a number that lands in an `any`.
func decode(data []byte, target any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decoder.Decode(target)
}

// canonical sorts the keys, so that equal values have one text.
func canonical(text string) string {
	var value any
	if decode([]byte(text), &value) != nil {
		return text
	}
	sorted, _, err := write(value)
	if err != nil {
		return text
	}
	return sorted
}

func misfit(path string, cause error) error {
	if path == "" {
		return fmt.Errorf("%w: %w", ErrMisfit, cause)
	}
	return fmt.Errorf("%w at %s: %w", ErrMisfit, path, cause)
}

// checkFit refuses what encoding/json lets pass: a missing field, a null that would become a zero,
// a number in quotes and an array of another length.
func checkFit(data []byte, t reflect.Type, path string) error {
	isNull := string(data) == "null"
	switch kind := t.Kind(); {
	case isNull && isNullable(t):
		return nil
	case isNull && (t == fileType || t == timeType || !implements(t, unmarshalerType)):
		return misfit(path, errors.New("it cannot be null"))
	case kind == reflect.Pointer:
		return checkFit(data, t.Elem(), path)
	case t == numberType && data[0] == '"':
		return misfit(path, errors.New("expected a number, and got a string"))
	case implements(t, unmarshalerType) || implements(t, textUnmarshalerType) || isBytes(t):
	case kind == reflect.Struct:
		return checkMembers(data, t, path)
	case kind == reflect.Map:
		var members map[string]json.RawMessage
		if json.Unmarshal(data, &members) != nil {
			return misfit(path, errors.New("expected an object"))
		}
		for name, member := range members {
			if err := checkFit(member, t.Elem(), path+"/"+name); err != nil {
				return err
			}
		}
		return nil
	case kind == reflect.Slice || kind == reflect.Array:
		var items []json.RawMessage
		if json.Unmarshal(data, &items) != nil {
			return misfit(path, errors.New("expected an array"))
		}
		if kind == reflect.Array && len(items) != t.Len() {
			return misfit(path, fmt.Errorf("expected %d items, and got %d", t.Len(), len(items)))
		}
		for index, item := range items {
			if err := checkFit(item, t.Elem(), fmt.Sprintf("%s/%d", path, index)); err != nil {
				return err
			}
		}
		return nil
	}
	if err := decode(data, reflect.New(t).Interface()); err != nil {
		return misfit(path, err)
	}
	return nil
}

func checkMembers(data []byte, t reflect.Type, path string) error {
	var members map[string]json.RawMessage
	if json.Unmarshal(data, &members) != nil {
		return misfit(path, errors.New("expected an object"))
	}
	for _, field := range fieldsOf(t) {
		member := members[field.name]
		// encoding/json takes a key in any letter case.
		for name := range members {
			if member == nil && strings.EqualFold(name, field.name) {
				member = members[name]
			}
		}
		if isAbsent := member == nil || string(member) == "null"; field.isOptional && isAbsent {
			continue
		}
		if member == nil {
			return misfit(path+"/"+field.name, errors.New("it is missing"))
		}
		if err := checkFit(member, field.written, path+"/"+field.name); err != nil {
			return err
		}
	}
	return nil
}

func filesOf(value any, text string) (files []File) {
	if strings.Contains(text, `"baton_file"`) {
		visit(value, func(_ string, leaf reflect.Value) {
			if leaf.Type() == fileType && leaf.CanInterface() {
				if file := leaf.Interface().(File); file.source != nil {
					files = append(files, file)
				}
			}
		})
	}
	return files
}
