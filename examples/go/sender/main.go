// Has the agent `analyst` count the errors in a log.
package main

import (
	"context"
	"fmt"
	"log"

	baton "example.com/baton.git/clients/go"
)

type Count struct {
	Errors int `json:"errors"`
}

func main() {
	client, err := baton.NewClient(baton.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	input := map[string][]string{"lines": {"ERROR disk full", "retrying", "ERROR disk full"}}
	count, err := baton.Send[Count](context.Background(), client, "analyst", input, baton.WithGoal("Count the errors"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(count.Errors)
}
