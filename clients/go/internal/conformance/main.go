// The conformance program for Go. tests/conformance/README.md says what it does.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	baton "example.com/baton.git/clients/go"
)

type Order struct {
	Case   string      `json:"case"`
	ID     int64       `json:"id"`
	Amount json.Number `json:"amount"`
	Text   string      `json:"text"`
	Stamps []string    `json:"stamps"`
	To     []string    `json:"to"`
	File   *baton.File `json:"file"`
}

func main() {
	client := must(baton.NewClient(baton.Config{}))
	defer client.Close()
	if os.Args[1] == "work" {
		ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
		defer stop()
		options := baton.WorkerOptions{
			Concurrency: number(2), Lease: time.Duration(number(3)) * time.Second, Grace: time.Duration(number(4)) * time.Second,
		}
		if err := baton.Serve(ctx, client, handle, options); err != nil {
			log.Fatal(err)
		}
		return
	}
	var order Order
	if err := json.NewDecoder(os.Stdin).Decode(&order); err != nil {
		log.Fatal(err)
	}
	if os.Args[1] == "flood" {
		flood(client, os.Args[2], order, number(3), number(4))
	} else if result, err := send(context.Background(), client, os.Args[1], os.Args[2], order); err != nil {
		complain(err)
	} else {
		fmt.Println("result", string(must(json.Marshal(result))))
	}
}

func number(argument int) int { return must(strconv.Atoi(os.Args[argument])) }

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
