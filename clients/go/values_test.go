package baton

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"
)

type audited struct {
	At time.Time `json:"at,omitzero"`
}

type invoice struct {
	audited
	Total json.Number     `json:"total"`
	Count int64           `json:"count,string,omitempty"`
	Pair  [2]int8         `json:"pair,omitzero"`
	Parts []invoice       `json:"parts,omitempty"`
	Scans map[string]File `json:"scans,omitempty"`
	Extra any             `json:"extra,omitempty"`
}

func TestAMisfitNamesItsField(t *testing.T) {
	for text, path := range map[string]string{
		`{}`:                                   "/total",
		`{"total":null}`:                       "/total",
		`{"total":"1"}`:                        "/total",
		`{"total":1,"at":"noon"}`:              "/at",
		`{"total":1,"pair":[1,2,3]}`:           "/pair",
		`{"total":1,"pair":[1,128]}`:           "/pair/1",
		`{"total":1,"parts":[{"total":1},{}]}`: "/parts/1/total",
		`{"total":1,"scans":{"a":{}}}`:         "/scans/a",
	} {
		if _, err := read[invoice](text, origin{}); !errors.Is(err, ErrMisfit) || !strings.Contains(err.Error(), "at "+path+":") {
			t.Errorf("%s gave %v", text, err)
		}
	}
}

func TestNoDigitIsLost(t *testing.T) {
	const text = `{"total":0.10000000000000000000001,"count":"9223372036854775807","extra":[18446744073709551617]}`
	value, err := read[invoice](text, origin{})
	if again, _, _ := write(value); err != nil || again != text {
		t.Fatal(again, err)
	}
}

func TestANumberThatIsNotFiniteIsRefused(t *testing.T) {
	for _, number := range []any{math.NaN(), math.Inf(-1), json.Number("NaN")} {
		if _, _, err := write(invoice{Extra: []any{1, number}}); !errors.Is(err, ErrMisfit) || !strings.Contains(err.Error(), "/extra/1") {
			t.Errorf("%v gave %v", number, err)
		}
	}
}

func TestAValueThatHoldsItselfIsRefused(t *testing.T) {
	members, items, pointer := map[string]any{}, []any{nil}, &invoice{}
	members["self"], items[0], pointer.Extra = members, items, pointer
	for _, value := range []any{members, items, pointer} {
		if _, _, err := write(value); !errors.Is(err, ErrMisfit) {
			t.Errorf("a %T gave %v", value, err)
		}
	}
}

func TestTextAndAnyMakeNoSchema(t *testing.T) {
	for _, schemaOfType := range []func() (string, error){schemaOf[string], schemaOf[any], schemaOf[json.RawMessage]} {
		if schema, err := schemaOfType(); schema != "" || err != nil {
			t.Error(schema, err)
		}
	}
}

func TestAnAddressWithoutASchemeIsPlaintextOnlyOnLoopback(t *testing.T) {
	for text, scheme := range map[string]string{
		"127.0.0.1:7470": "http", "localhost:7470": "http", "[::1]:7470": "http",
		"0.0.0.0:7470": "https", "baton.example.com": "https", "http://baton.example.com/": "http",
	} {
		if address, err := parseAddress(text); err != nil || address.Scheme != scheme {
			t.Errorf("%s gave %v, %v", text, address, err)
		}
	}
}

func TestATokenIsNeverPrinted(t *testing.T) {
	config := Config{Address: "127.0.0.1:1", Token: "bt_hush", IgnoreEnvironment: true}
	client, err := NewClient(config)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if printed := fmt.Sprintf("%v %+v %#v %+v %#v", config, config, config, client, client); strings.Contains(printed, "hush") {
		t.Fatal(printed)
	}
}
