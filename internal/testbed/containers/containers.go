// Package containers runs the servers of package testbed in Docker, one
// container per node, so that [testbed.Group.Partition] can cut the network
// between them.
//
// A test leaves the choice of back end to its environment with [FromEnv]:
//
//	c := testbed.Start(t, testbed.StartCluster, containers.FromEnv())
//
// The image is built from docker/Dockerfile, once per process. Two variables
// set its arguments: REDBATON_TEST_BASE_IMAGE, a Debian image, and
// REDBATON_TEST_SERVER_PACKAGE, redis-server or valkey-server. The engine must
// publish its ports on this machine, and a cluster needs Redis 7 or later.
package containers

import (
	"context"
	"fmt"
	"os"

	"github.com/redbaton/redbaton/internal/testbed"
)

// FromEnv selects the back end that REDBATON_TEST_BACKEND names: "local", the
// default, or "docker". With any other value, starting a server fails.
func FromEnv() testbed.Option {
	switch name := os.Getenv("REDBATON_TEST_BACKEND"); name {
	case "", "local":
		return testbed.WithBackend(testbed.Local{})
	case "docker":
		return testbed.WithBackend(Docker{})
	default:
		return testbed.WithBackend(unknown(name))
	}
}

// Selected reports whether [FromEnv] selects containers.
func Selected() bool { return os.Getenv("REDBATON_TEST_BACKEND") == "docker" }

type unknown string

func (name unknown) NewHost(context.Context, int, map[string][]byte) (testbed.Host, error) {
	return nil, fmt.Errorf(`REDBATON_TEST_BACKEND is %q, want "local" or "docker"`, string(name))
}
