package containers_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/client"
	"github.com/redis/go-redis/v9"
	"github.com/testcontainers/testcontainers-go"
	"go.uber.org/goleak"

	"github.com/redbaton/redbaton/internal/testbed"
	"github.com/redbaton/redbaton/internal/testbed/containers"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func needDocker(t *testing.T) {
	t.Helper()
	if !containers.Selected() {
		t.Skip("run by `make test-docker`")
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestUnknownBackendIsAnError(t *testing.T) {
	t.Setenv("REDBATON_TEST_BACKEND", "dokcer")
	if _, err := testbed.StartServer(t.Context(), containers.FromEnv()); err == nil || !strings.Contains(err.Error(), "dokcer") {
		t.Fatalf("error = %v, want one that quotes the value", err)
	}
}

func TestPartitionedPrimaryLosesItsLastWrite(t *testing.T) {
	needDocker(t)
	ctx, c := t.Context(), testbed.Start(t, testbed.StartCluster, containers.FromEnv())
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs()[:1]})
	defer rdb.Close()
	check(t, rdb.Set(ctx, "k", "kept", 0).Err())
	check(t, c.WaitHealthy(ctx))
	old, err := c.PrimaryOf(ctx, "k")
	check(t, err)

	check(t, c.Partition(ctx, old))
	conn := old.Client().Conn()
	defer conn.Close()
	check(t, conn.Set(ctx, "k", "lost", 0).Err())
	if acks, err := conn.Wait(ctx, 1, 200*time.Millisecond).Result(); acks != 0 || err != nil {
		t.Fatalf("WAIT across the partition = %d, %v", acks, err)
	}
	var promoted *testbed.Node
	testbed.Eventually(t, func(ctx context.Context) (err error) {
		if promoted, err = c.PrimaryOf(ctx, "k"); promoted == old {
			return errors.New("no replica was promoted")
		}
		return err
	})

	check(t, c.Heal(ctx))
	check(t, c.WaitHealthy(ctx))
	if replicas, err := c.ReplicasOf(ctx, promoted); len(replicas) != 1 || replicas[0] != old {
		t.Errorf("replicas after healing = %v, %v; want %v", replicas, err, old)
	}
	m, err := c.BeginMigration(ctx, testbed.Slot("k"), nil)
	check(t, err)
	check(t, m.Finish(ctx))
	if got, err := rdb.Get(ctx, "k").Result(); got != "kept" {
		t.Errorf("GET = %q, %v; want the write from before the partition", got, err)
	}
}

func TestNodesFreezeAndRestart(t *testing.T) {
	needDocker(t)
	ctx, r := t.Context(), testbed.Start(t, testbed.StartReplicated, containers.FromEnv(), testbed.WithTLS())
	replica := r.Replicas[0]
	check(t, replica.Freeze(ctx))
	brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	if replica.Client().Ping(brief).Err() == nil {
		t.Fatal("a frozen server answered")
	}
	check(t, replica.Thaw(ctx))
	check(t, replica.Client().Ping(ctx).Err())

	check(t, replica.Kill(ctx))
	if replica.Client().Ping(ctx).Err() == nil {
		t.Fatal("a killed server answered")
	}
	check(t, r.Primary.Client().Set(ctx, "k", "v", 0).Err())
	check(t, replica.Restart(ctx))
	check(t, r.WaitHealthy(ctx))
	check(t, replica.Client().Get(ctx, "k").Err())
}

func TestContainersAreOnLoopbackAndDieWithTheirParent(t *testing.T) {
	needDocker(t)
	docker, err := testcontainers.NewDockerClientWithOpts(t.Context())
	check(t, err)
	t.Cleanup(func() { _ = docker.Close() })
	list := func(ctx context.Context, filter, value string) (client.ContainerListResult, error) {
		return docker.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: make(client.Filters).Add(filter, value)})
	}

	if os.Getenv("TESTBED_CHILD") != "" {
		_, port, err := net.SplitHostPort(testbed.Start(t, testbed.StartServer, containers.FromEnv()).Addr())
		check(t, err)
		found, err := list(t.Context(), "publish", port)
		check(t, err)
		for _, p := range found.Items[0].Ports {
			if !p.IP.IsLoopback() {
				t.Fatalf("port %d is published on %v", p.PublicPort, p.IP)
			}
		}
		fmt.Println("container", found.Items[0].ID)
		os.Exit(1)
	}

	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "TESTBED_CHILD=1")
	out, _ := child.Output()
	id, ok := strings.CutPrefix(strings.TrimSpace(string(out)), "container ")
	if !ok {
		t.Fatalf("the child printed %q, want a container", out)
	}
	testbed.Eventually(t, func(ctx context.Context) error {
		found, err := list(ctx, "id", id)
		if len(found.Items) > 0 {
			return fmt.Errorf("container %s is %s", id, found.Items[0].State)
		}
		return err
	})
}
