package testbed

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// A Node is one server. It is safe for concurrent use.
type Node struct {
	cfg    *config
	port   *Port
	host   Host
	args   []string
	client *redis.Client
	id     string // in a cluster

	mu    sync.Mutex   // orders changes of state
	state atomic.Int32 // read without mu, so that a slow restart holds up nobody
}

const (
	down int32 = iota
	running
	frozen
	closed
)

// StartServer starts a standalone server.
func StartServer(ctx context.Context, opts ...Option) (*Node, error) {
	cfg, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	return startNode(ctx, cfg, cfg.dataLines())
}

func startNode(ctx context.Context, cfg *config, lines []string, args ...string) (*Node, error) {
	port, err := ReservePort()
	if err != nil {
		return nil, err
	}
	host, err := cfg.backend.NewHost(ctx, port.Number, cfg.hostFiles(port.Number, lines))
	if err != nil {
		return nil, errors.Join(err, port.Close())
	}
	n := &Node{cfg: cfg, port: port, host: host, args: append([]string{configFile}, args...)}
	n.client = redis.NewClient(n.Options())
	if err := n.Restart(ctx); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

// Addr returns the node's address on loopback.
func (n *Node) Addr() string { return n.port.Addr() }

// String returns the node's address.
func (n *Node) String() string { return n.Addr() }

// ID returns the node's cluster id, or "" outside a cluster.
func (n *Node) ID() string { return n.id }

// Client returns a client of this node alone. The node owns it.
func (n *Node) Client() *redis.Client { return n.client }

// Options returns new options for a client of this node.
func (n *Node) Options() *redis.Options {
	return &redis.Options{
		Addr:                     n.Addr(),
		Password:                 n.cfg.password,
		TLSConfig:                n.TLSConfig(),
		ContextTimeoutEnabled:    true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
}

// TLSConfig returns a client configuration that trusts the node, or nil without [WithTLS].
func (n *Node) TLSConfig() *tls.Config { return n.cfg.tls.Clone() }

// CertPEM returns the certificate to trust, or nil without [WithTLS].
func (n *Node) CertPEM() []byte { return n.cfg.files[certFile] }

// Log returns all that the server has printed, across restarts.
func (n *Node) Log(ctx context.Context) (string, error) { return n.host.Log(ctx) }

// Running reports whether the node is neither killed nor frozen.
func (n *Node) Running() bool { return n.state.Load() == running }

// Kill ends the server with SIGKILL, and returns when it is gone.
func (n *Node) Kill(ctx context.Context) error { return n.signal(ctx, syscall.SIGKILL, down) }

// Freeze stops the server with SIGSTOP. Its connections stay open.
func (n *Node) Freeze(ctx context.Context) error { return n.signal(ctx, syscall.SIGSTOP, frozen) }

// Thaw resumes a frozen server.
func (n *Node) Thaw(ctx context.Context) error { return n.signal(ctx, syscall.SIGCONT, running) }

func (n *Node) signal(ctx context.Context, sig syscall.Signal, next int32) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if state := n.state.Load(); state == down || state == closed {
		if next == down {
			return nil
		}
		return fmt.Errorf("%v is down", n)
	}
	if err := n.host.Signal(ctx, sig); err != nil {
		return fmt.Errorf("signal %v: %w", n, err)
	}
	n.state.Store(next)
	return nil
}

// Restart kills the server if it is up, starts it again, and waits until it
// answers. It keeps its address and cluster identity, but not its data, unless
// [WithConfig] turned persistence on.
func (n *Node) Restart(ctx context.Context) error {
	if err := n.Kill(ctx); err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.state.Load() != down {
		return fmt.Errorf("%v was closed, or restarted by another call", n)
	}
	if err := n.host.Start(ctx, n.args...); err != nil {
		return fmt.Errorf("start %v: %w", n, err)
	}
	if err := Poll(ctx, n.checkUp); err != nil {
		ctx := context.WithoutCancel(ctx)
		log, logErr := n.Log(ctx)
		return errors.Join(fmt.Errorf("start %v: %w\n%s", n, err, log), logErr, n.host.Signal(ctx, syscall.SIGKILL))
	}
	n.state.Store(running)
	return nil
}

func (n *Node) checkUp(ctx context.Context) error {
	// Dial by hand first: go-redis logs failed dials, and backs off after them.
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", n.Addr())
	if err == nil {
		_ = conn.Close()
		err = n.client.Ping(ctx).Err()
	}
	if err != nil && n.host.Exited(ctx) {
		return finalError{errors.New("the server exited")}
	}
	return err
}

// Close kills the server and frees all that it used. Later calls do nothing.
func (n *Node) Close() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.state.Swap(closed) == closed {
		return nil
	}
	return errors.Join(n.client.Close(), n.host.Close(), n.port.Close())
}

// peer returns the address at which other nodes reach n.
func (n *Node) peer() (ip, port string) { return n.host.IP(), strconv.Itoa(n.port.Number) }
