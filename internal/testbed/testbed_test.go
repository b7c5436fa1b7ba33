package testbed_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/redbaton/redbaton/internal/testbed"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s = %v, want %v", what, got, want)
	}
}

// briefly returns a context for a call that is expected to hang.
func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func TestFreezeKeepsDataAndRestartLosesIt(t *testing.T) {
	t.Parallel()
	ctx, n := t.Context(), testbed.Start(t, testbed.StartServer)
	check(t, n.Client().Set(ctx, "k", "v", 0).Err())

	check(t, n.Freeze(ctx))
	if n.Client().Ping(briefly(t)).Err() == nil {
		t.Fatal("a frozen server answered")
	}
	check(t, n.Thaw(ctx))
	equal(t, "value after Thaw", n.Client().Get(ctx, "k").Val(), "v")

	check(t, n.Restart(ctx))
	equal(t, "error after Restart", n.Client().Get(ctx, "k").Err(), error(redis.Nil))
}

func TestServerTakesTLSUsersAndHiddenCommands(t *testing.T) {
	t.Parallel()
	n := testbed.Start(t, testbed.StartServer, testbed.WithTLS(), testbed.WithPassword("admin"),
		testbed.WithConfig(`rename-command INFO ""`, "user app on >secret ~app:* +@all"))
	rdb := redis.NewClient(&redis.Options{Addr: n.Addr(), Username: "app", Password: "secret", TLSConfig: n.TLSConfig()})
	defer rdb.Close()

	check(t, rdb.Set(t.Context(), "app:k", "v", 0).Err())
	if err := rdb.Get(t.Context(), "other").Err(); !redis.HasErrorPrefix(err, "NOPERM") {
		t.Errorf("GET outside the ACL: %v", err)
	}
	if err := rdb.Info(t.Context()).Err(); !redis.HasErrorPrefix(err, "unknown command") {
		t.Errorf("INFO: %v", err)
	}
}

func TestBadConfigFailsWithTheServersLog(t *testing.T) {
	t.Parallel()
	_, err := testbed.StartCluster(t.Context(), testbed.WithConfig("no-such-setting 1"))
	if err == nil || !strings.Contains(err.Error(), "no-such-setting") || errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("error = %v, want a prompt one that quotes the line", err)
	}
}

func TestServersDieWithTheirParent(t *testing.T) {
	if os.Getenv("TESTBED_CHILD") != "" {
		fmt.Println(testbed.Start(t, testbed.StartServer).Addr())
		os.Exit(1)
	}
	if runtime.GOOS != "linux" {
		t.Skip("needs Linux's parent-death signal")
	}
	t.Parallel()
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "TESTBED_CHILD=1", "TMPDIR="+t.TempDir())
	out, _ := child.Output()
	addr, err := net.ResolveTCPAddr("tcp", strings.TrimSpace(string(out)))
	if err != nil || addr.Port == 0 {
		t.Fatalf("the child printed %q, want an address", out)
	}
	testbed.Eventually(t, func(context.Context) error {
		l, err := net.ListenTCP("tcp", addr)
		if err != nil {
			return err
		}
		return l.Close()
	})
}

func TestReplicasAcknowledgeFromTheStart(t *testing.T) {
	t.Parallel()
	r := testbed.Start(t, testbed.StartReplicated, testbed.WithReplicas(2), testbed.WithPassword("secret"))
	equal(t, "acknowledgements", acks(t, r.Primary, "k"), 2)
	equal(t, "value on a replica", r.Replicas[1].Client().Get(t.Context(), "k").Val(), "v")

	if err := r.Partition(t.Context(), r.Primary); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("Partition of local processes: %v", err)
	}
}

// acks writes key and returns how many replicas acknowledge without a long wait.
func acks(t *testing.T, primary *testbed.Node, key string) int64 {
	t.Helper()
	conn := primary.Client().Conn()
	defer conn.Close()
	check(t, conn.Set(t.Context(), key, "v", 0).Err())
	n, err := conn.Wait(t.Context(), 9, 500*time.Millisecond).Result()
	check(t, err)
	return n
}

func TestSentinelFailsOver(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), testbed.Start(t, testbed.StartSentinel, testbed.WithPassword("secret"))
	old, err := s.Primary(ctx)
	check(t, err)
	promoted, err := s.Failover(ctx)
	check(t, err)
	check(t, old.Kill(ctx))

	rdb := redis.NewFailoverClient(s.Options())
	defer rdb.Close()
	check(t, rdb.Set(ctx, "k", "v", 0).Err())
	equal(t, "value on the new primary", promoted.Client().Get(ctx, "k").Val(), "v")
}
