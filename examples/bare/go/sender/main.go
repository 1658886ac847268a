// Sender sends the order on stdin through the agents that the arguments name, and prints the result.
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"os"

	batonv1 "example.com/baton/gen/baton/v1"
	"example.com/baton/internal/client"
)

func main() {
	log.SetFlags(0)
	if err := client.Run(send); err != nil {
		log.Fatal(client.Describe(err))
	}
}

func send(ctx context.Context, baton batonv1.HandoffServiceClient) error {
	orderJSON, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	var steps []*batonv1.Step
	for _, agent := range os.Args[1:] {
		steps = append(steps, &batonv1.Step{Routes: []*batonv1.Route{{Agent: agent}}})
	}
	sent, err := baton.SendHandoff(ctx, &batonv1.SendHandoffRequest{
		IdempotencyKey: rand.Text(),
		Envelope: &batonv1.Envelope{
			Task:        &batonv1.Task{Goal: "Every agent has stamped the order"},
			PayloadJson: string(orderJSON),
			Delivery:    &batonv1.DeliveryPlan{Steps: steps},
		},
	})
	if err != nil {
		return err
	}
	id := sent.GetHandoff().GetId()

	stream, err := baton.StreamProgress(ctx, &batonv1.StreamProgressRequest{HandoffId: id})
	if err != nil {
		return err
	}
	for {
		message, err := stream.Recv()
		if err == io.EOF {
			break
		} else if err != nil {
			return err
		}
		if event := message.GetEvent(); event != nil { // Otherwise it is a keepalive.
			fmt.Println(event.GetSequence(), event.GetReason(), event.GetContent().GetNote())
		}
	}

	status, err := baton.GetStatus(ctx, &batonv1.GetStatusRequest{HandoffId: id})
	if err != nil {
		return err
	}
	if state := status.GetHandoff().GetState(); state != batonv1.HandoffState_HANDOFF_STATE_COMPLETED {
		return fmt.Errorf("the handoff ended as %s", state)
	}
	fmt.Println(status.GetHandoff().GetResult().GetOutputJson())
	return nil
}
