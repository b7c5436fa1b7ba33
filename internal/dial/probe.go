package dial

import (
	"context"
	"errors"
	"regexp"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// A mode is what a server says that it is, in its reply to HELLO.
type mode string

const (
	modeStandalone mode = "standalone"
	modeCluster    mode = "cluster"
	modeSentinel   mode = "sentinel"
)

// A server is a seed that has answered.
type server struct {
	seed
	dialer  *dialer
	mode    mode
	replica bool
	client  *redis.Client // ready for use, if the server is standalone
	master  string        // host:port, if the server is a Sentinel
}

// errHelloHangUp is the mark of twemproxy, which drops a client that sends a
// command that it does not know.
var errHelloHangUp = errors.New("the server closed the connection on HELLO")

// probe finds out what the server at s is. HELLO opens every connection, needs
// no ACL right and tells the mode, so this costs no round trip of its own.
func probe(d *dialer, s seed) (*server, error) {
	srv, err := greet(d, s, &greeter{})
	if errors.Is(err, errHelloHangUp) {
		srv, err = greet(d, s, &greeter{mute: true})
	}
	if err != nil {
		return nil, explain(err, d.cfg, d.cfg.single.Password)
	}
	return srv, nil
}

// greet connects to s. The connection of a standalone server stays in its
// client; that of a cluster node goes back to d, for the cluster client.
func greet(d *dialer, s seed, g *greeter) (*server, error) {
	// Dialling here avoids go-redis's retries, and its log of the address.
	conn, err := d.connectGuarded(s.addr)
	if err != nil {
		return nil, err
	}
	g.conn = &loan{Conn: conn}
	d.offer(s.addr, g.conn.lend())
	opt := *d.cfg.single
	opt.Addr, opt.Dialer = s.addr, d.dial
	if g.mute {
		opt.Protocol = 2
	}
	client := redis.NewClient(&opt)
	client.AddHook(g)
	err = ping(d.ctx, client)
	g.done.Store(true)

	if err == nil && g.mode != modeStandalone {
		g.mode, err = modeWithoutHello(d.ctx, client)
	}
	srv := &server{seed: s, dialer: d, mode: g.mode, replica: g.replica}
	if err == nil && srv.mode == modeStandalone {
		srv.client = client
		return srv, nil
	}
	_ = client.Close()
	if g.conn.recalled.Load() {
		d.offer(s.addr, conn)
		return srv, nil
	}
	return srv, err
}

// modeWithoutHello asks a server that hides HELLO whether it is a cluster node.
func modeWithoutHello(ctx context.Context, client *redis.Client) (mode, error) {
	err := send(ctx, client, "cluster", "slots")
	switch {
	case err == nil:
		return modeCluster, nil
	case isReply(err), isHangUp(err):
		return modeStandalone, nil
	}
	return "", err
}

// ping makes client connect. It is enough that the server answers: a small ACL
// forbids PING, and a server that is loading will be ready soon.
func ping(ctx context.Context, client *redis.Client) error {
	err := send(ctx, client, "ping")
	if isReply(err) && (aboutPing.MatchString(err.Error()) || redis.IsLoadingError(err) || redis.HasErrorPrefix(err, "BUSY")) {
		return nil
	}
	return err
}

var aboutPing = regexp.MustCompile(`(?i)\bping\b`)

// send runs a command, with no retries.
func send(ctx context.Context, client *redis.Client, args ...any) error {
	return client.Process(ctx, sentOnce{redis.NewCmd(ctx, args...)})
}

type sentOnce struct{ *redis.Cmd }

func (sentOnce) NoRetry() bool { return true }

// A greeter is a hook that reads the reply to a client's first HELLO.
type greeter struct {
	passThrough
	mute bool // never send HELLO
	conn *loan
	done atomic.Bool

	mode    mode // empty if the server did not say
	replica bool
}

// errStop ends a handshake. Unlike a reply, it makes go-redis try nothing else.
var errStop = errors.New("not a standalone server")

func (g *greeter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		hello, ok := cmd.(*redis.MapStringInterfaceCmd)
		switch {
		case !ok || cmd.Name() != "hello":
			return next(ctx, cmd)
		case g.mute:
			return reply("ERR unknown command 'hello'") // go-redis falls back to AUTH
		case g.done.Load():
			return next(ctx, cmd)
		}
		err := next(ctx, cmd)
		switch {
		case isHangUp(err):
			return errHelloHangUp
		case redis.IsMaxClientsError(err), redis.HasErrorPrefix(err, "DENIED"):
			return errors.New(err.Error()) // the server hangs up next, which would hide this
		case err != nil:
			return err
		}
		said, _ := hello.Val()["mode"].(string)
		g.mode, g.replica = mode(said), hello.Val()["role"] == "replica"
		if g.mode == modeCluster || g.mode == modeSentinel {
			g.conn.recalled.Store(true)
			return errStop
		}
		return nil
	}
}

// passThrough is the part of a [redis.Hook] that changes nothing.
type passThrough struct{}

func (passThrough) DialHook(next redis.DialHook) redis.DialHook { return next }

func (passThrough) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}
