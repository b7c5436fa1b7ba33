package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton"
	"github.com/redbaton/redbaton/internal/testbed"
	"github.com/redbaton/redbaton/internal/testbed/standin"
)

// A product is a server or proxy that a stand-in imitates.
type product struct {
	name           string
	rules          []standin.Rule
	noWait, noScan bool
}

func products() []product {
	return []product{
		{name: "managed nodes", rules: standin.Managed()},
		{name: "Redis Enterprise", rules: standin.RedisEnterprise()},
		{name: "Upstash", rules: standin.Upstash()},
		{name: "Dragonfly", rules: standin.Dragonfly("online")},
		{name: "Dragonfly in its own words", rules: standin.Dragonfly("stable_sync")},
		{name: "Dragonfly hiding replicas", rules: standin.Dragonfly("")},
		{name: "Kvrocks", rules: standin.Kvrocks()},
		{name: "ElastiCache Serverless", rules: standin.ElastiCacheServerless(), noWait: true},
		{name: "Tair proxy", rules: standin.TairProxy(), noWait: true},
		{name: "old Dragonfly", rules: standin.OldDragonfly(), noWait: true},
		{name: "Garnet", rules: standin.Garnet(true), noWait: true},
		{name: "Codis", rules: standin.Codis(), noWait: true, noScan: true},
		{name: "Envoy", rules: standin.Envoy(false), noWait: true, noScan: true},
		{name: "old Envoy", rules: standin.Envoy(true), noWait: true, noScan: true},
	}
}

// standInTour has one client from Open, which speaks RESP2, and one with go-redis's defaults.
func standInTour(t *testing.T, front *standin.Server, opts ...redbaton.Option) *tour {
	s, rdb := newSite(t, nil, nil), redis.NewClient(&redis.Options{Addr: front.Addr()})
	t.Cleanup(func() { _ = rdb.Close() })
	return newTour(t, openDeployment(t, front.Addr(), append(opts, redbaton.WithPrefix(s.prefix))...), s.clientOf(rdb, opts...))
}

func TestServersServeEveryPrimitive(t *testing.T) {
	t.Parallel()
	for _, p := range products() {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			// A script that another test has loaded would get past the rules unread.
			front := standin.Start(t, ownServer(t).address(), p.rules...)
			r := standInTour(t, front, redbaton.WithReplicaAck(!p.noWait))
			if r.everything(); !p.noScan {
				r.listing()
			}
			if p.noWait {
				newTour(t, nil, nil).wantRefusal(openDeployment(t, front.Addr()))
			}
		})
	}
}

func TestServersGiveOneHolderAcrossARestart(t *testing.T) {
	t.Parallel()
	for _, p := range products() {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			server := ownServer(t).server
			front := standin.Start(t, server.Addr(), p.rules...)
			wantOneHolderAcross(t, front.Addr(), server.Restart, redbaton.WithReplicaAck(!p.noWait))
		})
	}
}

// wantOneHolderAcross holds names with a long fixed lease, and has a newcomer
// take them once forget has made the servers lose them.
func wantOneHolderAcross(t *testing.T, address string, forget func(context.Context) error, opts ...redbaton.Option) {
	ctx := t.Context()
	opts = append(opts, redbaton.WithPrefix(newSite(t, nil, nil).prefix))
	first, names := openDeployment(t, address, opts...), numberedNames(16)
	held := make([]context.Context, len(names))
	must(t, inParallel(len(names), func(i int) (err error) {
		held[i], _, err = first.Mutex(names[i]).TryLock(ctx, patience, time.Hour)
		return err
	}))
	awaitSpareCPU() // a holder that is starved for 2 s is one that is paused
	must(t, forget(ctx))
	var second *redbaton.Client
	testbed.Eventually(t, func(ctx context.Context) (err error) { // a proxy needs a moment to reconnect
		second, err = redbaton.Open(ctx, address, append(opts, new(tappedLog).option())...)
		return err
	})
	defer second.Close(ctx)
	must(t, inParallel(len(names), func(i int) error {
		return second.Mutex(names[i]).TryDo(ctx, patience, func(context.Context) error {
			if !errors.Is(context.Cause(held[i]), redbaton.ErrLost) {
				return fmt.Errorf("%s has two holders", names[i])
			}
			return nil
		})
	}))
}

// However INFO shows a healthy replica, no grant may go without it: not at
// first, and not after the time in which a silent one is given up.
func TestServersWaitForAReplicaInEveryShapeOfInfo(t *testing.T) {
	t.Parallel()
	const giveUp = 6 * time.Second
	for _, p := range products() {
		if p.noWait {
			continue
		}
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			front := standin.Start(t, testbed.Start(t, testbed.StartReplicated).Primary.Addr(), p.rules...)
			var acknowledged atomic.Bool
			front.Add(func(req standin.Request, next func(standin.Request) standin.Reply) standin.Reply {
				reply := next(req)
				if req.Is("wait") && req.Args[1] == "1" && reply == ":1\r\n" {
					acknowledged.Store(true)
				}
				return reply
			})
			m := openDeployment(t, front.Addr()).FairMutex("a")
			must(t, m.Do(t.Context(), noWork))
			for began, pace := time.Now(), time.Tick(200*time.Millisecond); time.Since(began) < giveUp; <-pace {
				acknowledged.Store(false)
				must(t, m.Do(t.Context(), func(context.Context) error {
					if !acknowledged.Load() {
						return fmt.Errorf("after %v a grant did not wait for the replica", time.Since(began))
					}
					return nil
				}))
			}
		})
	}
}

func TestServersWithoutScriptsNameTheCause(t *testing.T) {
	t.Parallel()
	for name, rules := range map[string][]standin.Rule{
		"Garnet":  standin.Garnet(false),
		"renamed": {standin.Refuse("ERR unknown command '{name}', with args beginning with: 'if redis.call(", "eval evalsha")},
		"no EVAL": {standin.Refuse("ERR unknown command '{name}', with args beginning with: 'if redis.call(", "eval")},
		"denied":  {standin.Refuse("NOPERM this user has no permissions to run the '{name}' command", "eval evalsha")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := standInTour(t, standin.Start(t, ownServer(t).address(), rules...), redbaton.WithReplicaAck(false))
			job, err := r.a.Job("a", "@every 100ms", jobNothing)
			must(t, err)
			for what, err := range map[string]error{
				"Do": r.a.Mutex("a").Do(r.ctx, noWork), "Lead": r.b.Lead(r.ctx, "a", noWork), "Run": job.Run(r.ctx),
			} {
				wantErr(t, err, redbaton.ErrUnavailable)
				if text := err.Error(); !strings.Contains(text, "Lua scripts") || strings.Contains(text, "redis.call") || r.ctx.Err() != nil {
					t.Errorf("%s: got %q, want an error that names Lua scripts, without their source, before the context ends", what, text)
				}
			}
		})
	}
}

func TestServersNeverYieldATokenThatIsNoNumber(t *testing.T) {
	t.Parallel()
	for _, reply := range []standin.Reply{":0\r\n", ":-1\r\n", "$-1\r\n", "+OK\r\n", "+nan\r\n", "+inf\r\n", "+0.5\r\n", "+1e300\r\n", "*0\r\n"} {
		t.Run(strings.TrimSpace(reply), func(t *testing.T) {
			t.Parallel()
			s := onServer(t)
			front := standin.Start(t, s.address(), standin.When(func(r testbed.Request) bool { return r.Contains("token:{") }, standin.Answer(reply)))
			held, _ := heldLock(t, openDeployment(t, front.Addr(), redbaton.WithPrefix(s.prefix)), "a")
			held, cancel := context.WithTimeout(held, time.Second)
			defer cancel()
			if token, err := redbaton.Token(held, "a"); err == nil {
				t.Errorf("got the token %d", token)
			}
		})
	}
}

// The tour does not reach every line of every script.
func TestServersFindEveryKeyWrittenAsKEYS(t *testing.T) {
	t.Parallel()
	if standin.IndirectKey("redis.call('get', KEYS[1], redis.call('pttl', key))") == "" {
		t.Fatal("the check misses a key in a variable")
	}
	scripts, _ := filepath.Glob("../lua/*.lua")
	if len(scripts) == 0 {
		t.Fatal("no scripts found")
	}
	for _, path := range scripts {
		if strings.Contains(path, "redisson") {
			continue // its objects have several keys, and Java derives some in the script
		}
		source, err := os.ReadFile(path)
		must(t, err)
		if call := standin.IndirectKey(string(source)); call != "" {
			t.Errorf("%s: %s", path, call)
		}
	}
}

// A replaced primary answers as before, so only a client that knows it is under
// Sentinel moves on. No name in go-redis gives this one away.
func TestServersSentinelIsKnownByWhatItSays(t *testing.T) {
	t.Parallel()
	old, promoted := ownServer(t), ownServer(t)
	var named atomic.Pointer[site]
	named.Store(old)
	rdb := redis.NewClusterClient(&redis.ClusterOptions{
		ClusterStateReloadInterval: time.Hour,
		ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
			return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: named.Load().address()}}}}, nil
		},
	})
	t.Cleanup(func() { _ = rdb.Close() })
	m := promoted.clientOf(rdb).FairMutex("a")
	must(t, m.Do(t.Context(), noWork))
	named.Store(promoted)
	testbed.Eventually(t, func(ctx context.Context) error {
		return m.Do(ctx, func(ctx context.Context) error {
			if keys, err := promoted.keys(ctx); err != nil || !slices.Contains(keys, "mutex:a") {
				return errors.Join(errors.New("the old primary still grants"), err)
			}
			return nil
		})
	})
}
