// Package demotest runs a demo's test binary as the demo itself.
package demotest

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/redbaton/redbaton/internal/testbed"
)

const variable = "REDBATON_DEMO_TEST"

// Main is for TestMain.
func Main(m *testing.M, main func()) {
	if os.Getenv(variable) != "" {
		main()
		return
	}
	m.Run()
}

// Run runs the demo with env in place of the caller's Redis and OTLP settings.
func Run(t *testing.T, env ...string) (output string, err error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	cmd := exec.CommandContext(t.Context(), self)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "REDIS_URL=") || strings.HasPrefix(v, "OTEL_")
	})
	cmd.Env = append(append(cmd.Env, variable+"=1"), env...)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// Want fails the test unless the demo succeeds, and prints the texts in order.
func Want(t *testing.T, texts []string, env ...string) {
	t.Helper()
	out, err := Run(t, env...)
	if err != nil {
		t.Fatalf("%v:\n%s", err, out)
	}
	rest, found := out, false
	for _, text := range texts {
		if _, rest, found = strings.Cut(rest, text); !found {
			t.Fatalf("%q is missing or out of order:\n%s", text, out)
		}
	}
}

// WantEverywhere is [Want] on the embedded server, and twice on one real server.
func WantEverywhere(t *testing.T, texts []string) {
	t.Run("embedded", func(t *testing.T) {
		t.Parallel()
		Want(t, texts)
	})
	t.Run("twice on a real server", func(t *testing.T) {
		t.Parallel()
		server := testbed.Start(t, testbed.StartServer)
		for range 2 {
			Want(t, texts, "REDIS_URL=redis://"+server.Addr())
		}
		if calls, err := server.CommandStats(t.Context()); calls["evalsha"] == 0 {
			t.Fatalf("the server got %v, %v", calls, err)
		}
	})
}
