// Worker stamps each order that it is handed.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"log"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	batonv1 "example.com/baton/gen/baton/v1"
	"example.com/baton/internal/client"
)

type order struct {
	ID       int64       `json:"id"`
	Amount   json.Number `json:"amount"` // A float64 would round a long decimal.
	Customer string      `json:"customer"`
	Stamps   []string    `json:"stamps"`
}

func main() {
	log.SetFlags(0)
	log.Fatal(client.Describe(client.Run(serve)))
}

func serve(ctx context.Context, baton batonv1.HandoffServiceClient) error {
	request := &batonv1.ReceiveHandoffRequest{Accept: true, Wait: durationpb.New(30 * time.Second)}
	for {
		reply, err := baton.ReceiveHandoff(ctx, request)
		if delivery := reply.GetDelivery(); delivery != nil {
			err = work(ctx, baton, delivery)
		}
		// A lost lease ends one piece of work, not the worker.
		if err != nil && client.Reason(err) != "LEASE_LOST" {
			return err
		}
	}
}

func work(ctx context.Context, baton batonv1.HandoffServiceClient, delivery *batonv1.Delivery) error {
	lease := delivery.GetLease().GetToken()
	progress, err := baton.ReportProgress(ctx, &batonv1.ReportProgressRequest{LeaseToken: lease, Note: "stamping in go"})
	if err != nil || progress.GetStop() {
		return err
	}
	output, err := stamp(cmp.Or(delivery.GetPreviousResult().GetOutputJson(), delivery.GetEnvelope().GetPayloadJson()))
	result := &batonv1.ResultPacket{Output: &batonv1.ResultPacket_OutputJson{OutputJson: string(output)}}
	if err != nil {
		result = &batonv1.ResultPacket{
			Status:  batonv1.ResultStatus_RESULT_STATUS_FAILED,
			Failure: &batonv1.TaskFailure{Code: "bad_order", Message: err.Error(), Retryable: new(false)},
		}
	}
	reply, err := baton.SubmitResult(ctx, &batonv1.SubmitResultRequest{
		LeaseToken: lease,
		Submission: &batonv1.SubmitResultRequest_Result{Result: result},
	})
	if refusal := reply.GetRefusal(); refusal != nil {
		log.Println("refused:", refusal.GetRepairText())
	}
	return err
}

func stamp(orderJSON string) ([]byte, error) {
	var parsed order
	if err := json.Unmarshal([]byte(orderJSON), &parsed); err != nil {
		return nil, err
	}
	parsed.Stamps = append(parsed.Stamps, "go")
	return json.Marshal(parsed)
}
