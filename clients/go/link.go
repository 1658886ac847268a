package baton

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math"
	"net"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
)

// link is the connection that a client shares with its leases. New certificates get a new one.
type link struct {
	address     *url.URL
	current     *renewed[*grpc.ClientConn]
	hasAnswered atomic.Bool
	isClosed    atomic.Bool

	mutex sync.Mutex
	// The older ones finish their calls, and then go idle.
	opened []*grpc.ClientConn
}

func newLink(config Config) (*link, error) {
	address, err := parseAddress(cmp.Or(config.Address, "http://127.0.0.1:7470"))
	switch {
	case err != nil:
		return nil, err
	case (config.ClientCert == "") != (config.ClientKey == ""):
		return nil, invalid("a client certificate and its key go together")
	case address.Scheme != "https" && config.CACert+config.ClientCert != "":
		return nil, invalid("certificates need an https address")
	}
	l := &link{address: address}
	l.current, err = newRenewed([]string{config.CACert, config.ClientCert, config.ClientKey}, func(texts []string) (*grpc.ClientConn, error) {
		if address.Scheme != "https" {
			return l.open(insecure.NewCredentials(), "80")
		}
		secured := &tls.Config{}
		if config.CACert != "" {
			secured.RootCAs = x509.NewCertPool()
			if !secured.RootCAs.AppendCertsFromPEM([]byte(texts[0])) {
				return nil, invalid(config.CACert + " holds no certificate")
			}
		}
		if config.ClientCert != "" {
			identity, err := tls.X509KeyPair([]byte(texts[1]), []byte(texts[2]))
			if err != nil {
				return nil, invalid(fmt.Sprintf("cannot use %s: %v", config.ClientCert, err))
			}
			// Go would otherwise withhold one from another authority, and the server would call it missing.
			secured.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &identity, nil }
		}
		return l.open(credentials.NewTLS(secured), "443")
	})
	return l, err
}

func (l *link) open(security credentials.TransportCredentials, defaultPort string) (*grpc.ClientConn, error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.isClosed.Load() {
		return nil, net.ErrClosed
	}
	// The name is looked up at each dial, so a server that has moved is found at once.
	target := "passthrough:///" + net.JoinHostPort(l.address.Hostname(), cmp.Or(l.address.Port(), defaultPort))
	connection, err := grpc.NewClient(target,
		grpc.WithTransportCredentials(security),
		grpc.WithUserAgent("baton-go/"+Version),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: firstPause, Multiplier: 1.6, Jitter: 0.2, MaxDelay: longestPause},
			MinConnectTimeout: 5 * time.Second,
		}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: silence}),
		// The server bounds its responses, by a limit that its operator may raise.
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
	if err == nil {
		l.opened = append(l.opened, connection)
	}
	return connection, err
}

func (l *link) close() (err error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.isClosed.Store(true)
	for _, connection := range l.opened {
		err = errors.Join(err, connection.Close())
	}
	l.opened = nil
	return err
}

// People leave the scheme off, as gRPC's own tools do. Beyond loopback, that means TLS.
func parseAddress(text string) (*url.URL, error) {
	text = strings.TrimSpace(text)
	hasScheme := strings.Contains(text, "://")
	if !hasScheme {
		text = "https://" + text
	}
	address, err := url.Parse(strings.TrimSuffix(text, "/"))
	if err != nil || address.Hostname() == "" || address.User != nil || address.Path+address.RawQuery+address.Fragment != "" ||
		(address.Scheme != "http" && address.Scheme != "https") {
		// It is not quoted, since it may hold a password.
		return nil, invalid("the address must be like http://127.0.0.1:7470, with no user or path")
	}
	if host := address.Hostname(); !hasScheme && (strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()) {
		address.Scheme = "http"
	}
	return address, nil
}
