// Package batontest runs a private Baton server for a test.
package batontest

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	baton "example.com/baton.git/clients/go"
	"example.com/baton.git/clients/go/batonv1"
)

const startTimeout = time.Minute

var serving = regexp.MustCompile(`serving address=(\S+)`)

// Server is a `baton serve` with free ports and a temporary folder. It ends with its test.
type Server struct {
	// Address is its host and port.
	Address string
	// AdminToken is the token of its administrator.
	AdminToken string

	t      testing.TB
	mutex  sync.Mutex
	tokens map[string]string
}

// NewServer starts the program in BATON_BIN, or else the baton on PATH, with any more flags for `serve`.
func NewServer(t testing.TB, flags ...string) *Server {
	t.Helper()
	data := t.TempDir()
	arguments := append([]string{"serve", "--data", data, "--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"}, flags...)
	command := exec.Command(cmp.Or(os.Getenv("BATON_BIN"), "baton"), arguments...)
	// The developer's own settings could point it at a real database.
	command.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "BATON_") })
	log, err := command.StderrPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		t.Fatalf("cannot start the server: %v; put baton on PATH, or set BATON_BIN", err)
	}
	kill := func() { _ = command.Process.Kill() }
	t.Cleanup(func() {
		kill()
		_ = command.Wait()
	})
	defer time.AfterFunc(startTimeout, kill).Stop()
	var said []string
	for lines := bufio.NewScanner(log); lines.Scan(); said = append(said, lines.Text()) {
		if found := serving.FindStringSubmatch(lines.Text()); found != nil {
			// A full pipe would block the server.
			go io.Copy(io.Discard, log)
			token, err := os.ReadFile(filepath.Join(data, "admin.token"))
			if err != nil {
				t.Fatal(err)
			}
			return &Server{Address: found[1], AdminToken: strings.TrimSpace(string(token)), t: t, tokens: map[string]string{}}
		}
	}
	t.Fatalf("the server did not start:\n%s", strings.Join(said, "\n"))
	return nil
}

// Admin gives an administrator's client.
func (s *Server) Admin() *baton.Client {
	s.t.Helper()
	return s.connect(s.AdminToken)
}

// Client gives an agent's client. It registers the agent at first use.
func (s *Server) Client(agent string) *baton.Client {
	s.t.Helper()
	return s.connect(s.Token(agent))
}

// Token gives an agent's token. It registers the agent at first use.
func (s *Server) Token(agent string) string {
	s.t.Helper()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.tokens[agent] == "" {
		request := &batonv1.CreateAgentRequest{Agent: &batonv1.Agent{Name: agent}}
		response, err := batonv1.NewAdminServiceClient(s.Admin()).CreateAgent(s.t.Context(), request)
		if err != nil {
			s.t.Fatalf("cannot register %s: %v", agent, err)
		}
		s.tokens[agent] = response.Secret
	}
	return s.tokens[agent]
}

func (s *Server) connect(token string) *baton.Client {
	s.t.Helper()
	client, err := baton.NewClient(baton.Config{Address: s.Address, Token: token, IgnoreEnvironment: true})
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = client.Close() })
	return client
}

// Serve runs a handler as an agent, with one slot, until the test ends.
func Serve[Payload, Output any](server *Server, agent string, handler func(context.Context, Payload, *baton.Job) (Output, error)) {
	server.t.Helper()
	client := server.Client(agent)
	var worker sync.WaitGroup
	worker.Go(func() {
		if err := baton.Serve(server.t.Context(), client, handler, baton.WorkerOptions{}); err != nil {
			server.t.Errorf("the worker of %s failed: %v", agent, err)
		}
	})
	server.t.Cleanup(worker.Wait)
}
