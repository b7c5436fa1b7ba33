package testbed

import (
	"crypto/tls"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// An Option adjusts the servers to be started.
type Option func(*config)

// WithBackend chooses where servers run. The default is [Local].
func WithBackend(b Backend) Option { return func(c *config) { c.backend = b } }

// WithReplicas sets the number of replicas of each primary. The default is 1.
func WithReplicas(n int) Option { return func(c *config) { c.replicas = n } }

// WithNodeTimeout sets how long a cluster or Sentinel takes to suspect a
// silent node. The default is 3 s; Redis Cluster's own is 15 s.
func WithNodeTimeout(d time.Duration) Option { return func(c *config) { c.nodeTimeout = d } }

// WithConfig adds redis.conf lines to every data node, such as
// `rename-command WAIT ""` or `user app on >secret ~* &* +@all`. The harness
// logs in as the default user. It needs PING, and INFO where there are replicas.
func WithConfig(lines ...string) Option {
	return func(c *config) { c.lines = append(c.lines, lines...) }
}

// WithPassword sets the default user's password on every data node.
func WithPassword(password string) Option { return func(c *config) { c.password = password } }

// WithTLS serves TLS alone, with a new self-signed certificate for 127.0.0.1
// and localhost. See [Node.TLSConfig] and [Node.CertPEM].
func WithTLS() Option { return func(c *config) { c.useTLS = true } }

type config struct {
	backend     Backend
	replicas    int
	nodeTimeout time.Duration
	lines       []string
	password    string
	useTLS      bool

	tls   *tls.Config
	files map[string][]byte // for every host
}

func newConfig(opts []Option) (*config, error) {
	c := &config{backend: Local{}, replicas: 1, nodeTimeout: 3 * time.Second}
	for _, opt := range opts {
		opt(c)
	}
	switch {
	case c.replicas < 0:
		return nil, fmt.Errorf("negative number of replicas: %d", c.replicas)
	case c.nodeTimeout < time.Millisecond:
		return nil, fmt.Errorf("node timeout %v is below 1ms", c.nodeTimeout)
	case c.useTLS:
		return c, c.generateCert()
	}
	return c, nil
}

// dataLines is the configuration of a data node; the caller's lines come last and win.
func (c *config) dataLines(topology ...string) []string {
	lines := []string{
		// Nothing reaches the disk, so a restarted node comes back empty.
		`save ""`,
		"repl-diskless-sync yes",
		"repl-diskless-sync-delay 0",
		"repl-diskless-load swapdb",
	}
	if c.password != "" {
		lines = append(lines, fmt.Sprintf("requirepass %q", c.password), fmt.Sprintf("masterauth %q", c.password))
	}
	return slices.Concat(lines, topology, c.lines)
}

const configFile = "redis.conf"

// hostFiles returns the working directory of a server on port.
func (c *config) hostFiles(port int, lines []string) map[string][]byte {
	listen := []string{"protected-mode no", fmt.Sprint("port ", port)}
	if c.useTLS {
		listen = append(listen, "port 0", fmt.Sprint("tls-port ", port),
			"tls-cert-file "+certFile, "tls-ca-cert-file "+certFile, "tls-key-file "+keyFile,
			"tls-auth-clients no", "tls-replication yes", "tls-cluster yes")
	}
	files := map[string][]byte{configFile: []byte(strings.Join(slices.Concat(listen, lines), "\n") + "\n")}
	maps.Copy(files, c.files)
	return files
}
