package containers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strconv"
	"syscall"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"
	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/exec"
	"github.com/testcontainers/testcontainers-go/log"

	"github.com/redbaton/redbaton/internal/testbed"
)

// Docker is the [testbed.Backend] that runs each server in a container.
//
// The containers share the engine's default bridge, since a network of their
// own would outlive a test that crashes.
type Docker struct{}

// A host is a container that outlives the servers run in it, so that its
// address and its partitions survive a restart.
type host struct {
	provider  *testcontainers.DockerProvider
	container testcontainers.Container
	stdin     *client.ContainerAttachResult
	ip        string
}

var _ testbed.Firewall = (*host)(nil)

// NewHost implements [testbed.Backend].
func (Docker) NewHost(ctx context.Context, port int, files map[string][]byte) (testbed.Host, error) {
	name, err := image()
	if err != nil {
		return nil, err
	}
	provider, err := testcontainers.NewDockerProvider(testcontainers.WithLogger(log.NewNoopLogger()))
	if err != nil {
		return nil, err
	}
	h := &host{provider: provider}
	if err := h.launch(ctx, request(name, port, files)); err != nil {
		return nil, errors.Join(err, h.Close())
	}
	return h, nil
}

func request(image string, port int, files map[string][]byte) testcontainers.ContainerRequest {
	number := strconv.Itoa(port)
	req := testcontainers.ContainerRequest{
		Image:        image,
		ExposedPorts: []string{number + "/tcp"},
		// The container lives until its input ends, which happens however this
		// process does. Meanwhile the shell reaps killed servers.
		Cmd: []string{"sh", "-c", "cat; exit"},
		ConfigModifier: func(c *container.Config) {
			c.OpenStdin, c.StdinOnce = true, true
		},
		HostConfigModifier: func(c *container.HostConfig) {
			c.AutoRemove = true
			c.CapAdd = []string{"NET_ADMIN"} // for Block
			c.PortBindings = network.PortMap{
				network.MustParsePort(number): {{HostIP: netip.MustParseAddr("127.0.0.1"), HostPort: number}},
			}
		},
	}
	for name, data := range files {
		req.Files = append(req.Files, testcontainers.ContainerFile{
			Reader:            bytes.NewReader(data),
			ContainerFilePath: "/data/" + name,
			FileMode:          0o644,
		})
	}
	return req
}

func (h *host) launch(ctx context.Context, req testcontainers.ContainerRequest) error {
	// Creation is not cancelled: the engine would go on, and we would never
	// learn what to remove.
	var err error
	if h.container, err = h.provider.CreateContainer(context.WithoutCancel(ctx), req); err != nil {
		return err
	}
	stdin, err := h.provider.Client().ContainerAttach(ctx, h.container.GetContainerID(),
		client.ContainerAttachOptions{Stream: true, Stdin: true, Stdout: true})
	if err != nil {
		return err
	}
	h.stdin = &stdin
	if err := h.container.Start(ctx); err != nil {
		return err
	}
	h.ip, err = h.container.ContainerIP(ctx)
	return err
}

// shell runs script in the container, as user or by default the image's.
func (h *host) shell(ctx context.Context, user, script string, args ...string) (string, error) {
	cmd := append([]string{"sh", "-ec", script, "sh"}, args...)
	status, output, err := h.container.Exec(ctx, cmd, exec.WithUser(user), exec.Multiplexed())
	if err != nil {
		return "", err
	}
	text, err := io.ReadAll(output)
	if err == nil && status != 0 {
		err = fmt.Errorf("%q exited with status %d: %s", script, status, text)
	}
	return string(text), err
}

func (h *host) IP() string { return h.ip }

func (h *host) Start(ctx context.Context, args ...string) error {
	_, err := h.shell(ctx, "", `redis-server "$@" >>server.log 2>&1 & echo $! >server.pid`, args...)
	return err
}

func (h *host) Signal(ctx context.Context, sig syscall.Signal) error {
	// By name, because the numbers differ between macOS and Linux.
	script, ok := map[syscall.Signal]string{
		syscall.SIGSTOP: `kill -STOP $pid`,
		syscall.SIGCONT: `kill -CONT $pid`,
		syscall.SIGKILL: `while kill -KILL $pid; do sleep 0.01; done`,
	}[sig]
	if !ok {
		return fmt.Errorf("signal %v: %w", sig, errors.ErrUnsupported)
	}
	_, err := h.shell(ctx, "", "read pid <server.pid; "+script)
	return err
}

func (h *host) Exited(ctx context.Context) bool {
	_, err := h.shell(ctx, "", `read pid <server.pid; ! kill -0 $pid`)
	return err == nil
}

func (h *host) Log(ctx context.Context) (string, error) { return h.shell(ctx, "", "cat server.log") }

// Block uses routes, which unlike packet filters need no kernel modules.
// Clients come through the bridge's gateway, and so are not affected.
func (h *host) Block(ctx context.Context, ips []string) error {
	_, err := h.shell(ctx, "root", `ip route flush type blackhole; for ip; do ip route add blackhole "$ip"; done`, ips...)
	return err
}

func (h *host) Close() error {
	var err error
	if h.container != nil {
		_, err = h.provider.Client().ContainerRemove(context.Background(), h.container.GetContainerID(),
			client.ContainerRemoveOptions{Force: true})
	}
	if h.stdin != nil {
		h.stdin.Close()
	}
	return errors.Join(err, h.provider.Close())
}
