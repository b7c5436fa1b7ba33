// Package cluster_test checks redbaton's promises on real servers: a cluster of
// three primaries and three replicas, and the other deployments that people have.
//
// Tests that break a server start their own. The rest share one cluster and one
// standalone server, and are kept apart by a prefix each.
package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/redbaton/redbaton/internal/testbed"
	"github.com/redbaton/redbaton/internal/testbed/containers"
)

func TestMain(m *testing.M) {
	logging.Disable()
	if role := os.Getenv(roleVariable); role != "" {
		os.Exit(playRole(role))
	}
	code := m.Run()
	if err := errors.Join(theCluster.close(), theServer.close(), goleak.Find(notOurs...)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

var notOurs = []goleak.Option{
	// Docker's client keeps its connections.
	goleak.IgnoreAnyFunction("net/http.(*persistConn).writeLoop"),
	goleak.IgnoreAnyFunction("net/http.(*persistConn).readLoop"),
	// go-redis sleeps for a second between dials, even once it is closed.
	goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"),
}

var (
	theCluster = lazy[*testbed.Cluster]{start: testbed.StartCluster}
	theServer  = lazy[*testbed.Node]{start: testbed.StartServer}
)

// lazy is a deployment that starts when a test first needs it.
type lazy[T io.Closer] struct {
	start   func(context.Context, ...testbed.Option) (T, error)
	once    sync.Once
	started bool
	value   T
	err     error
}

func (l *lazy[T]) get(tb testing.TB) T {
	tb.Helper()
	l.once.Do(func() {
		// A busy machine must not make a shared cluster fail over.
		l.value, l.err = l.start(context.Background(), containers.FromEnv(), testbed.WithNodeTimeout(redisNodeTimeout))
		l.started = l.err == nil
	})
	must(tb, l.err)
	return l.value
}

func (l *lazy[T]) close() error {
	if !l.started {
		return nil
	}
	return l.value.Close()
}
