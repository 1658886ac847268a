// Package client connects to Baton, and reads its typed errors.
package client

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	batonv1 "example.com/baton/gen/baton/v1"
)

// Run calls program with a client and a context that carries the bearer token.
func Run(program func(context.Context, batonv1.HandoffServiceClient) error) error {
	address, err := url.Parse(cmp.Or(os.Getenv("BATON_ADDR"), "http://127.0.0.1:7470"))
	if err != nil {
		return err
	}
	transport := credentials.NewTLS(nil)
	if address.Scheme == "http" {
		transport = insecure.NewCredentials()
	}
	conn, err := grpc.NewClient(address.Host, grpc.WithTransportCredentials(transport))
	if err != nil {
		return err
	}
	defer conn.Close()
	bearer := "Bearer " + os.Getenv("BATON_TOKEN")
	ctx := metadata.AppendToOutgoingContext(context.Background(), "authorization", bearer)
	return program(ctx, batonv1.NewHandoffServiceClient(conn))
}

// Reason returns the reason in the error's ErrorInfo, or "" if there is none.
func Reason(err error) string {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return info.GetReason()
		}
	}
	return ""
}

// Describe puts an error and its details in words.
func Describe(err error) string {
	failure := status.Convert(err)
	lines := []string{"error: " + failure.Message()}
	for _, detail := range failure.Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			lines = append(lines, "reason: "+detail.GetReason())
			for key, value := range detail.GetMetadata() {
				lines = append(lines, fmt.Sprintf("metadata %s: %s", key, value))
			}
		case *errdetails.BadRequest:
			for _, fault := range detail.GetFieldViolations() {
				lines = append(lines, fmt.Sprintf("field %s: %s", fault.GetField(), fault.GetDescription()))
			}
		}
	}
	return strings.Join(lines, "\n")
}
