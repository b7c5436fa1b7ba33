package cluster_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton"
	"github.com/redbaton/redbaton/internal/testbed"
)

// dialled returns a client that has locked nothing yet, of a server that has opened.
func dialled(t *testing.T, adjust func(*redis.Options)) (*redbaton.Client, *testbed.Proxy) {
	s, proxy := onServer(t), testbed.StartProxy(t)
	tokenOf(t, s.client(), struckName)
	opt := s.server.Options()
	opt.Dialer = proxy.Dial
	adjust(opt)
	rdb := redis.NewClient(opt)
	t.Cleanup(func() { _ = rdb.Close() })
	return s.clientOf(rdb), proxy
}

func TestPasswordWorksOnAServerThatAsksForNoneYet(t *testing.T) {
	t.Parallel()
	c, _ := dialled(t, func(opt *redis.Options) { opt.Password = "being rolled out" })
	tokenOf(t, c, struckName)
}

func TestSlowDialServesALaterTry(t *testing.T) {
	t.Parallel()
	c, _ := dialled(t, func(opt *redis.Options) {
		dial := opt.Dialer
		opt.DialTimeout, opt.Dialer = time.Minute, func(ctx context.Context, network, addr string) (net.Conn, error) {
			if !linger(ctx, 4*time.Second) {
				return nil, ctx.Err()
			}
			return dial(ctx, network, addr)
		}
	})
	testbed.Eventually(t, func(ctx context.Context) error { return c.Mutex(struckName).TryDo(ctx, 0, noWork) })
}

func TestCallEndsThoughItsCredentialsNeverCome(t *testing.T) {
	t.Parallel()
	var stuck atomic.Bool
	c, proxy := dialled(t, func(opt *redis.Options) {
		opt.CredentialsProvider = func() (string, string) {
			if stuck.Load() {
				<-t.Context().Done()
			}
			return "", ""
		}
	})
	m := c.Mutex(struckName)
	tokenOf(t, c, struckName)
	stuck.Store(true)
	proxy.CloseConnections()
	wantErr(t, receive(t, spawn(func() error { return m.TryDo(t.Context(), 0, noWork) })), redbaton.ErrUnavailable)

	stuck.Store(false)
	tokenOf(t, c, struckName)
}

// A nameless connection does not know its peer, which net.Conn allows.
type nameless struct{ net.Conn }

func (nameless) RemoteAddr() net.Addr { return nil }

func TestConnectionWithNoRemoteAddressIsReplacedLikeAnyOther(t *testing.T) {
	t.Parallel()
	c, proxy := dialled(t, func(opt *redis.Options) {
		dial := opt.Dialer
		opt.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := dial(ctx, network, addr)
			return nameless{conn}, err
		}
	})
	tokenOf(t, c, struckName)
	proxy.CloseConnections()
	tokenOf(t, c, struckName)
}

// A buffered connection notes the size of the buffer that it is read into.
type buffered struct {
	net.Conn
	size *atomic.Int64
}

func (c buffered) Read(b []byte) (int, error) {
	c.size.CompareAndSwap(0, int64(len(b)))
	return c.Conn.Read(b)
}

func TestConnectionsHaveTheBuffersOfPipelines(t *testing.T) {
	t.Parallel()
	for set, want := range map[int]int64{0: redis.DefaultPipelineBufferSize, 8192: 8192} {
		var size atomic.Int64
		c, _ := dialled(t, func(opt *redis.Options) {
			dial := opt.Dialer
			opt.PipelineReadBufferSize, opt.Dialer = set, func(ctx context.Context, network, addr string) (net.Conn, error) {
				conn, err := dial(ctx, network, addr)
				return buffered{conn, &size}, err
			}
		})
		if tokenOf(t, c, struckName); size.Load() != want {
			t.Errorf("with the option at %d, the buffer has %d bytes, want %d", set, size.Load(), want)
		}
	}
}

func TestSlowCredentialsAreWaitedFor(t *testing.T) {
	t.Parallel()
	c, _ := dialled(t, func(opt *redis.Options) {
		opt.CredentialsProviderContext = func(ctx context.Context) (string, string, error) {
			linger(ctx, 4*time.Second)
			return "", "", ctx.Err()
		}
	})
	tokenOf(t, c, struckName)
}

func TestOnConnectMaySendHello(t *testing.T) {
	t.Parallel()
	c, _ := dialled(t, func(opt *redis.Options) {
		opt.OnConnect = func(ctx context.Context, conn *redis.Conn) error { return conn.Hello(ctx, 2, "", "", "").Err() }
	})
	tokenOf(t, c, struckName)
}

func TestConnectionsAreRetiredAsTheClientsOptionsSay(t *testing.T) {
	t.Parallel()
	const limit = 200 * time.Millisecond
	for name, adjust := range map[string]func(*redis.Options){
		"idle": func(opt *redis.Options) { opt.ConnMaxIdleTime = limit },
		"old":  func(opt *redis.Options) { opt.ConnMaxLifetime = limit },
	} {
		c, proxy := dialled(t, adjust)
		tokenOf(t, c, struckName)
		before := proxy.Stats().Accepted
		linger(t.Context(), limit)
		if tokenOf(t, c, struckName); proxy.Stats().Accepted == before {
			t.Errorf("a connection that is too %s was used", name)
		}
	}
}
