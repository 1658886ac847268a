// Package baton sends and serves handoffs, with Go values as payloads and results.
//
// [Send] hands a task to an agent and waits for its output. [Serve] makes a function a receiver.
package baton

import (
	"cmp"
	"fmt"
	"log/slog"
	"math"
	"os"
	"strings"
	"time"

	"example.com/baton.git/clients/go/batonv1"
)

// Version is the release of this module.
const Version = "0.2.0"

const (
	defaultPatience = time.Minute
	forever         = time.Duration(math.MaxInt64)
)

// Config says where the server is and who calls it. An empty field is read from its variable.
type Config struct {
	// Address is BATON_ADDR, or http://127.0.0.1:7470. With no scheme it is TLS, except on loopback.
	Address string
	// Token is BATON_TOKEN. Fields win over variables, and then a token over a file.
	Token string
	// TokenFile is BATON_TOKEN_FILE. It is read again when it is renewed.
	TokenFile string
	// As is BATON_AS: the agent that an administrator acts as.
	As string
	// Namespace is BATON_NAMESPACE: where the operator works.
	Namespace string
	// CACert, ClientCert and ClientKey are BATON_CA_CERT, BATON_CLIENT_CERT and BATON_CLIENT_KEY.
	// They name PEM files, which are read again when they are renewed.
	CACert, ClientCert, ClientKey string
	// Patience is how long a call is repeated: a minute if zero.
	Patience time.Duration
	// IgnoreEnvironment leaves the variables unread.
	IgnoreEnvironment bool
}

// String leaves the token out.
func (c Config) String() string { return fmt.Sprintf("baton.Config(%s)", c.Address) }

// GoString leaves the token out.
func (c Config) GoString() string { return c.String() }

// LogValue leaves the token out.
func (c Config) LogValue() slog.Value { return slog.StringValue(c.String()) }

func (c Config) withEnvironment() Config {
	if c.IgnoreEnvironment {
		return c
	}
	if c.Token == "" && c.TokenFile == "" {
		c.Token, c.TokenFile = os.Getenv("BATON_TOKEN"), os.Getenv("BATON_TOKEN_FILE")
	}
	for name, field := range map[string]*string{
		"BATON_ADDR": &c.Address, "BATON_AS": &c.As, "BATON_NAMESPACE": &c.Namespace,
		"BATON_CA_CERT": &c.CACert, "BATON_CLIENT_CERT": &c.ClientCert, "BATON_CLIENT_KEY": &c.ClientKey,
	} {
		*field = cmp.Or(*field, os.Getenv(name))
	}
	return c
}

// Client is a connection to a server, and who to call it as. Goroutines may share it.
//
// It is a [google.golang.org/grpc.ClientConnInterface], so the clients of [batonv1] make any other
// unary call through it, with the same safe repeats.
type Client struct {
	link *link
	// A function, so that printing a client cannot show the token.
	token        func(maxAge time.Duration) string
	hasTokenFile bool
	headers      []string
	patience     time.Duration
}

// NewClient reads the credentials. It connects at the first call.
func NewClient(config Config) (*Client, error) {
	config = config.withEnvironment()
	client := &Client{patience: cmp.Or(config.Patience, defaultPatience)}
	token := trimmed(config.Token)
	if !isPrintable(token + config.As + config.Namespace) {
		return nil, invalid("the token, the agent's name and the namespace must be printable ASCII")
	}
	for name, value := range map[string]string{"baton-as": config.As, "baton-namespace": config.Namespace} {
		if value != "" {
			client.headers = append(client.headers, name, value)
		}
	}
	client.token = func(time.Duration) string { return token }
	if token == "" && config.TokenFile != "" {
		file, err := newRenewed([]string{config.TokenFile}, tokenIn)
		if err != nil {
			return nil, err
		}
		client.token, client.hasTokenFile = file.get, true
	}
	var err error
	if client.link, err = newLink(config); err != nil {
		return nil, err
	}
	return client, nil
}

// Close ends the connection, and every call on it.
func (c *Client) Close() error { return c.link.close() }

// underLease waits out any outage, as the lease does.
func (c *Client) underLease(lease *batonv1.Lease) *Client {
	token := lease.GetToken()
	return &Client{link: c.link, token: func(time.Duration) string { return token }, patience: forever}
}

func (c *Client) withPatience(patience time.Duration) *Client {
	changed := *c
	changed.patience = patience
	return &changed
}

func (c *Client) handoffs() batonv1.HandoffServiceClient { return batonv1.NewHandoffServiceClient(c) }

func tokenIn(texts []string) (string, error) {
	if texts[0] == "" || !isPrintable(texts[0]) {
		return "", invalid("the token file must hold one token, in printable ASCII")
	}
	return texts[0], nil
}

func isPrintable(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
}
