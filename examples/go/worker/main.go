// Counts the errors in a log.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"

	baton "example.com/baton.git/clients/go"
)

type Log struct {
	Lines []string `json:"lines"`
}

type Count struct {
	Errors int `json:"errors"`
}

func analyst(ctx context.Context, input Log, job *baton.Job) (count Count, err error) {
	for _, line := range input.Lines {
		if strings.Contains(line, "ERROR") {
			count.Errors++
		}
	}
	return count, job.Note(ctx, "read every line")
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	client, err := baton.NewClient(baton.Config{})
	if err == nil {
		err = baton.Serve(ctx, client, analyst, baton.WorkerOptions{Concurrency: 4})
	}
	if err != nil {
		log.Fatal(err)
	}
}
