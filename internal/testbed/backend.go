package testbed

import (
	"context"
	"syscall"
)

// A Backend provides places to run servers.
type Backend interface {
	// NewHost prepares a host whose server will listen on port, which clients
	// must reach at 127.0.0.1. Its working directory holds the given files.
	NewHost(ctx context.Context, port int, files map[string][]byte) (Host, error)
}

// A Host runs one server at a time. Its address and working directory outlive
// the server, so that a restarted node keeps its identity.
type Host interface {
	// IP is the address at which other hosts reach this one.
	IP() string
	// Start launches the server, without waiting for it to listen.
	Start(ctx context.Context, args ...string) error
	// Signal sends SIGSTOP, SIGCONT or SIGKILL to the server. After SIGKILL
	// it waits for the server to be gone.
	Signal(ctx context.Context, sig syscall.Signal) error
	// Exited reports whether the server is gone.
	Exited(ctx context.Context) bool
	// Log returns all that the servers on this host have printed.
	Log(ctx context.Context) (string, error)
	// Close kills the server and removes the host.
	Close() error
}

// A Firewall is a Host that can be cut off from others.
type Firewall interface {
	// Block drops every packet to the given addresses, and to no others.
	Block(ctx context.Context, ips []string) error
}
