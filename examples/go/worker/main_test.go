package main

import (
	"testing"

	baton "example.com/baton.git/clients/go"
	"example.com/baton.git/clients/go/batontest"
)

func TestAnalystCountsErrors(t *testing.T) {
	server := batontest.NewServer(t)
	batontest.Serve(server, "analyst", analyst)
	input := Log{Lines: []string{"ERROR disk full", "retrying"}}
	count, err := baton.Send[Count](t.Context(), server.Client("supervisor"), "analyst", input)
	if err != nil || count.Errors != 1 {
		t.Fatal(count, err)
	}
}
