package baton_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	baton "example.com/baton.git/clients/go"
	"example.com/baton.git/clients/go/batontest"
	"example.com/baton.git/clients/go/batonv1"
)

// issue writes NAME.pem and NAME.key for loopback, and NAME.ca with the new authority behind them.
func issue(t *testing.T, name string) {
	authorityKey, key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	from, until := time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	authority := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	leaf := &x509.Certificate{NotBefore: from, NotAfter: until, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	for extension, block := range map[string]*pem.Block{
		".ca":  {Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, authority, authority, authorityKey.Public(), authorityKey))},
		".pem": {Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, leaf, authority, key.Public(), authorityKey))},
		".key": {Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))},
	} {
		if err := os.WriteFile(name+extension, pem.EncodeToMemory(block), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestARenewedCertificateIsTakenUp(t *testing.T) {
	folder := t.TempDir()
	served, trusted, used := filepath.Join(folder, "served"), filepath.Join(folder, "trusted"), filepath.Join(folder, "used")
	for _, name := range []string{served, trusted, used} {
		issue(t, name)
	}
	server := batontest.NewServer(t, "--tls-cert", served+".pem", "--tls-key", served+".key", "--tls-client-ca", "example.com="+trusted+".ca")
	client := must(baton.NewClient(baton.Config{
		Address: "https://" + server.Address, Token: server.AdminToken, IgnoreEnvironment: true,
		CACert: served + ".ca", ClientCert: used + ".pem", ClientKey: used + ".key",
	}))
	defer client.Close()
	list := func() error {
		_, err := batonv1.NewAgentServiceClient(client).ListAgents(t.Context(), &batonv1.ListAgentsRequest{})
		return err
	}
	if list() == nil {
		t.Fatal("a stranger's certificate was taken")
	}
	if err := errors.Join(os.Rename(trusted+".pem", used+".pem"), os.Rename(trusted+".key", used+".key"), list()); err != nil {
		t.Fatal(err)
	}
}

func TestAClientThatIsMadeDuringARenewalWaitsForTheKey(t *testing.T) {
	t.Chdir(t.TempDir())
	issue(t, "old")
	issue(t, "new")
	server := batontest.NewServer(t, "--tls-cert", must(filepath.Abs("new.pem")), "--tls-key", must(filepath.Abs("new.key")),
		"--tls-client-ca", "example.com="+must(filepath.Abs("new.ca")))
	// The pipe opens when the client reads it, so the new key lands just after that.
	renewal := exec.CommandContext(t.Context(), "sh", "-c", "{ mv new.key used.key; cat old.key; } > used.key")
	if err := errors.Join(exec.Command("mkfifo", "used.key").Run(), renewal.Start()); err != nil {
		t.Fatal(err)
	}
	client := must(baton.NewClient(baton.Config{
		Address: "https://" + server.Address, Token: server.AdminToken, IgnoreEnvironment: true,
		CACert: "new.ca", ClientCert: "new.pem", ClientKey: "used.key",
	}))
	defer client.Close()
	_, err := batonv1.NewAgentServiceClient(client).ListAgents(t.Context(), &batonv1.ListAgentsRequest{})
	if err := errors.Join(err, renewal.Wait()); err != nil {
		t.Fatal(err)
	}
}

func TestWhatARepeatCannotMendIsNotRepeated(t *testing.T) {
	client := batontest.NewServer(t).Client("user")
	if _, err := baton.Start[any](t.Context(), client, "user", 1, baton.WithGoal("\xff")); !errors.Is(err, baton.ErrInvalid) {
		t.Error("text that is not UTF-8:", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := baton.Send[any](ctx, client, "user", 1); !errors.Is(err, context.DeadlineExceeded) {
		t.Error("the caller's deadline:", err)
	}
	client.Close()
	if _, err := baton.Start[any](t.Context(), client, "user", 1); !errors.Is(err, net.ErrClosed) {
		t.Error("a closed client:", err)
	}
}
