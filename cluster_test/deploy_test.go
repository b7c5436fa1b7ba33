package cluster_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton"
	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/testbed"
	"github.com/redbaton/redbaton/internal/testbed/containers"
)

func TestDeployWithDefaults(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, s *site) { tourAt(t, s.address(), redbaton.WithPrefix(s.prefix)).all() })
}

func TestDeployWithGoRedisOptions(t *testing.T) {
	t.Parallel()
	for name, set := range map[string]func(*redis.ClusterOptions){
		"ReadOnly":       func(o *redis.ClusterOptions) { o.ReadOnly = true },
		"RouteByLatency": func(o *redis.ClusterOptions) { o.RouteByLatency = true },
		"RouteRandomly":  func(o *redis.ClusterOptions) { o.RouteRandomly = true },
		"RESP2":          func(o *redis.ClusterOptions) { o.Protocol = 2 },
		"one connection": func(o *redis.ClusterOptions) { o.PoolSize, o.PipelinePoolSize = 1, -1 },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, proxy := onCluster(t), testbed.StartProxy(t)
			client := func() *redbaton.Client {
				opt := s.cluster.Options()
				opt.Dialer = proxy.Dial
				set(opt)
				rdb := redis.NewClusterClient(opt)
				t.Cleanup(func() { _ = rdb.Close() })
				return s.clientOf(rdb)
			}
			r := newTour(t, client(), client())
			r.all()
			r.awaitMessage(proxy)
		})
	}
	t.Run("RESP2 standalone", func(t *testing.T) {
		t.Parallel()
		s := onServer(t)
		tourAt(t, "redis://"+s.address()+"?protocol=2", redbaton.WithPrefix(s.prefix)).all()
	})
}

// awaitMessage hands a lock over until a wake-up passes through b's proxy.
func (r *tour) awaitMessage(proxy *testbed.Proxy) {
	r.Helper()
	for before := proxy.Stats().Messages; proxy.Stats().Messages == before; {
		r.handOver(func() {})
	}
}

// handOver calls meanwhile while b waits for a mutex that a holds.
func (r *tour) handOver(meanwhile func()) {
	r.Helper()
	_, h, err := r.a.Mutex(r.name).Lock(r.ctx)
	must(r, err)
	done := spawn(func() error { return r.b.Mutex(r.name).Do(r.ctx, func(context.Context) error { return nil }) })
	r.awaitWaiter(hold.Mutex)
	meanwhile()
	must(r, h.Release(r.ctx))
	must(r, receive(r, done))
}

// pubsubWarnings counts the warnings that pub/sub is not working.
type pubsubWarnings struct{ atomic.Int32 }

func (w *pubsubWarnings) Write(line []byte) (int, error) {
	if strings.Contains(string(line), "pub/sub") {
		w.Add(1)
	}
	return len(line), nil
}

func (w *pubsubWarnings) option() redbaton.Option {
	return redbaton.WithLogger(slog.New(slog.NewTextHandler(w, nil)))
}

func TestDeployWithoutShardedPubSubWakesByClassicMessages(t *testing.T) {
	t.Parallel()
	s := ownCluster(t, testbed.WithReplicas(0), testbed.WithNodeTimeout(redisNodeTimeout), hidingCommands(t, "ssubscribe", "sunsubscribe", "spublish"))
	var warnings pubsubWarnings
	b, proxy := s.proxied(warnings.option())
	r := newTour(t, s.client(), b)
	r.all()
	r.awaitMessage(proxy)
	if n := proxy.Stats().Requests["ssubscribe"]; n > 3 || warnings.Load() > 0 {
		t.Errorf("%d tries of SSUBSCRIBE on three primaries, and %d warnings", n, warnings.Load())
	}
}

func TestDeployWithoutPubSubPollsAndWarnsOnce(t *testing.T) {
	t.Parallel()
	s := ownServer(t, hidingCommands(t, "subscribe", "ssubscribe", "psubscribe", "publish", "spublish"))
	var warnings pubsubWarnings
	b, proxy := s.proxied(warnings.option())
	r := newTour(t, s.client(), b)
	r.all()

	// Tries thin out, so these are spread over seconds of waiting.
	const tries = 6
	r.handOver(func() {
		testbed.Eventually(t, func(context.Context) error {
			if n := proxy.Stats().Requests["subscribe"]; n < tries {
				return fmt.Errorf("%d tries of SUBSCRIBE", n)
			}
			return nil
		})
	})
	before := proxy.Stats()
	for range 20 {
		r.handOver(func() {})
	}
	after := proxy.Stats()
	if made := after.Accepted - before.Accepted; made > 6 || after.Open > 6 {
		t.Errorf("20 waits made %d connections, and %d are open", made, after.Open)
	}
	if n := warnings.Load(); n != 1 {
		t.Errorf("%d warnings, want 1", n)
	}
}

func TestDeployOverTLS(t *testing.T) {
	t.Parallel()
	address := func(t *testing.T, node *testbed.Node) string {
		file := filepath.Join(t.TempDir(), "ca.pem")
		must(t, os.WriteFile(file, node.CertPEM(), 0o600))
		return "rediss://:secret@" + node.Addr() + "?tls_ca_file=" + url.QueryEscape(file)
	}
	opts := func() []testbed.Option {
		return []testbed.Option{testbed.WithTLS(), testbed.WithPassword("secret"), testbed.WithNodeTimeout(redisNodeTimeout)}
	}
	t.Run("standalone", func(t *testing.T) {
		t.Parallel()
		s := ownServer(t, opts()...)
		newTour(t, openDeployment(t, address(t, s.server), redbaton.WithPrefix(s.prefix)), s.client()).all()
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		s := ownCluster(t, opts()...)
		newTour(t, openDeployment(t, address(t, s.cluster.Nodes()[0]), redbaton.WithPrefix(s.prefix)), s.client()).all()
	})
}

func TestDeployFollowsRedirectsInEveryForm(t *testing.T) {
	t.Parallel()
	// Redis puts no brackets around an IPv6 address. This one leads to 127.0.0.1.
	s := newSite(t, testbed.Start(t, testbed.StartCluster, testbed.WithReplicas(0), testbed.WithNodeTimeout(redisNodeTimeout)), nil)
	ctx, key := t.Context(), s.prefix+"mutex:a"
	migration, err := s.cluster.BeginMigration(ctx, testbed.Slot(key), nil)
	must(t, err)
	follow := func(node *testbed.Node, setting, value, host string) {
		must(t, node.Client().ConfigSet(ctx, setting, value).Err())
		testbed.Eventually(t, func(ctx context.Context) error {
			err := migration.From.Client().Get(ctx, key).Err()
			if !strings.HasSuffix(err.Error(), " "+strings.Replace(migration.To.Addr(), "127.0.0.1", host, 1)) {
				return err
			}
			return nil
		})
		must(t, s.client().Mutex("a").TryDo(ctx, 5*time.Second, func(context.Context) error { return nil }))
	}
	follow(migration.To, "cluster-announce-ip", "::ffff:127.0.0.1", "::ffff:127.0.0.1")
	if serverKnows(t, "spublish") { // since Redis 7, like these settings
		follow(migration.From, "cluster-preferred-endpoint-type", "unknown-endpoint", "")
		must(t, migration.To.Client().ConfigSet(ctx, "cluster-announce-hostname", "localhost").Err())
		follow(migration.From, "cluster-preferred-endpoint-type", "hostname", "localhost")
	}
}

func TestDeployHidingWaitNamesTheWayOut(t *testing.T) {
	t.Parallel()
	hide := hidingCommands(t, "wait", "waitaof", "info", "config")
	for name, start := range map[string]func(*testing.T) string{
		"with INFO and CONFIG": func(t *testing.T) string { return ownServer(t, hide).address() },
		"with a replica": func(t *testing.T) string {
			return testbed.Start(t, testbed.StartReplicated, hidingCommands(t, "wait", "waitaof"), containers.FromEnv()).Primary.Addr()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			address := start(t)
			r := tourAt(t, address, redbaton.WithReplicaAck(false))
			r.wantRefusal(openDeployment(t, address))
			r.all()
		})
	}
}

// wantRefusal checks that c, which wants acknowledgements and can get none, runs
// nothing, says what to do, and leaves the names free for the tour.
func (r *tour) wantRefusal(c *redbaton.Client) {
	r.Helper()
	work := func(context.Context) error {
		r.Error("work ran without acknowledgement")
		return context.Canceled
	}
	job, err := c.Job(r.name, "@every 100ms", func(ctx context.Context, _ time.Time) error { return work(ctx) })
	must(r, err)
	_, onceErr := c.Once(r.ctx, r.name, time.Minute, work)
	for what, err := range map[string]error{
		"Do": c.Mutex(r.name).Do(r.ctx, work), "Once": onceErr, "Lead": c.Lead(r.ctx, r.name, work), "Run": job.Run(r.ctx),
	} {
		if err == nil || !strings.Contains(err.Error(), "WithReplicaAck(false)") || r.ctx.Err() != nil {
			r.Fatalf("%s: got %v, want an error that names WithReplicaAck(false) before the context ends", what, err)
		}
	}
}

func TestDeployHidingInfoStillWaitsForReplicas(t *testing.T) {
	t.Parallel()
	hide := hidingCommands(t, "info", "config")
	primary := testbed.Start(t, testbed.StartServer, hide, testbed.WithBackend(testbed.Local{}))
	replica := testbed.Start(t, testbed.StartServer, hide, testbed.WithBackend(testbed.Local{}),
		testbed.WithConfig("replicaof "+strings.Replace(primary.Addr(), ":", " ", 1)))
	testbed.Eventually(t, func(ctx context.Context) error {
		pipe := primary.Client().Pipeline()
		pipe.Incr(ctx, "probe")
		acks := pipe.Do(ctx, "wait", 1, 100)
		if _, err := pipe.Exec(ctx); err != nil || acks.Val() != int64(1) {
			return fmt.Errorf("the replica is not ready: %v", acks)
		}
		return nil
	})
	r := tourAt(t, primary.Addr())
	r.all()

	must(t, replica.Freeze(t.Context()))
	_, _, err := r.a.Mutex("unacknowledged").TryLock(r.ctx, 0, 0)
	wantErr(t, err, redbaton.ErrNotReplicated)
}

func TestDeployAtMaxmemoryKeepsWhatIsHeld(t *testing.T) {
	t.Parallel()
	const lease = 3 * time.Second
	s := ownServer(t)
	r := newTour(t, s.client(redbaton.WithWatchdog(lease)), s.client())
	ctx, admin := r.ctx, s.server.Client()
	limit := func(bytes string) { must(t, admin.ConfigSet(ctx, "maxmemory", bytes).Err()) }

	held, sole, err := r.a.Mutex("sole").Lock(ctx)
	must(t, err)
	_, nested, err := r.a.Mutex("sole").Lock(held)
	must(t, err)
	holds := []*redbaton.Hold{nested, sole}
	for range 2 {
		_, reader, err := r.a.RWMutex("shared").RLock(ctx)
		must(t, err)
		_, permit, err := r.a.Semaphore("shared", 2).Acquire(ctx, 1)
		must(t, err)
		holds = append(holds, reader, permit)
	}
	_, wanted, err := r.a.Mutex(r.name).Lock(ctx)
	must(t, err)
	waiter := spawn(func() error { return r.b.Mutex(r.name).Do(ctx, func(context.Context) error { return nil }) })
	r.awaitWaiter(hold.Mutex)

	limit("1")
	_, _, err = r.b.Mutex("new").TryLock(ctx, 0, 0)
	if wantErr(t, err, redbaton.ErrUnavailable); !strings.Contains(err.Error(), "maxmemory") {
		t.Errorf("the error does not name the cause: %v", err)
	}
	time.Sleep(lease + lease/3)
	for _, h := range append(holds, wanted) {
		must(t, context.Cause(h.Context()))
		must(t, h.Release(ctx))
	}

	limit("0")
	must(t, receive(t, waiter))
	if keys, err := s.keys(ctx); err != nil || len(keys) > 0 {
		t.Errorf("keys left: %q, %v", keys, err)
	}
	r.all()
}

// Work whose end is not on record is run again, or reported as crashed.
func TestDeployAtMaxmemoryRecordsFinishedWork(t *testing.T) {
	t.Parallel()
	s := ownServer(t)
	c, ctx, admin := s.client(redbaton.WithWatchdog(6*time.Second)), t.Context(), s.server.Client()
	fill := func(ctx context.Context) error { return admin.ConfigSet(ctx, "maxmemory", "1").Err() }

	job, err := c.Job("job", "@daily", func(ctx context.Context, _ time.Time) error { return fill(ctx) })
	must(t, err)
	_, err = job.RunTick(ctx, time.Now())
	must(t, err)
	if status, err := c.JobStatus(ctx, "job"); err != nil || status.Outcome != "succeeded" {
		t.Errorf("the job's status is %+v, %v", status, err)
	}

	must(t, admin.ConfigSet(ctx, "maxmemory", "0").Err())
	if ran, err := c.Once(ctx, "once", time.Minute, fill); !ran || err != nil {
		t.Errorf("Once gave %v, %v", ran, err)
	}
}
