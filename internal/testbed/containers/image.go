package containers

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/testcontainers/testcontainers-go"
)

// image builds the node image and returns its name. The image is kept, as the
// next run's cache.
var image = sync.OnceValues(func() (string, error) {
	// Ryuk, testcontainers' cleaner, would have to be pulled. Our containers
	// remove themselves.
	if err := os.Setenv("TESTCONTAINERS_RYUK_DISABLED", "true"); err != nil {
		return "", err
	}
	dir, err := buildContext()
	if err != nil {
		return "", err
	}
	provider, err := testcontainers.NewDockerProvider()
	if err != nil {
		return "", err
	}
	defer provider.Close()

	args, tag := make(map[string]*string), sha256.New()
	for _, name := range []string{"BASE_IMAGE", "SERVER_PACKAGE"} {
		if value := os.Getenv("REDBATON_TEST_" + name); value != "" {
			args[name] = &value
			fmt.Fprintln(tag, name, value)
		}
	}
	var log bytes.Buffer
	name, err := provider.BuildImage(context.Background(), &testcontainers.ContainerRequest{
		FromDockerfile: testcontainers.FromDockerfile{
			Context:        dir,
			Repo:           "redbaton-testbed",
			Tag:            fmt.Sprintf("%.6x", tag.Sum(nil)),
			BuildArgs:      args,
			BuildLogWriter: &log,
		},
	})
	if err != nil {
		return "", fmt.Errorf("%w (REDBATON_TEST_BASE_IMAGE chooses the base image)\n%s", err, &log)
	}
	return name, nil
})

// buildContext finds the repository's docker directory from any of its packages.
func buildContext() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "docker", "Dockerfile")); err == nil {
			return filepath.Join(dir, "docker"), nil
		}
	}
	return "", errors.New("no docker/Dockerfile in or above the working directory")
}
