package testbed

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// Info returns the fields of one section of INFO.
func (n *Node) Info(ctx context.Context, section string) (map[string]string, error) {
	text, err := n.client.Info(ctx, section).Result()
	if err != nil {
		return nil, fmt.Errorf("%v: INFO: %w", n, err)
	}
	return parseFields(text), nil
}

func parseFields(text string) map[string]string {
	fields := make(map[string]string)
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			fields[name] = value
		}
	}
	return fields
}

// Calls counts commands by lower-case name, such as "evalsha" or "cluster|slots".
type Calls map[string]int64

// Total returns the number of calls of all commands.
func (c Calls) Total() int64 {
	var total int64
	for _, n := range c {
		total += n
	}
	return total
}

// Since returns the calls made after the earlier count was taken.
func (c Calls) Since(earlier Calls) Calls {
	diff := make(Calls)
	for name, n := range c {
		if n != earlier[name] {
			diff[name] = n - earlier[name]
		}
	}
	return diff
}

// CommandStats returns the calls that the server has run since it started,
// including those made by scripts, by replicas and by this package.
func (n *Node) CommandStats(ctx context.Context) (Calls, error) {
	fields, err := n.Info(ctx, "commandstats")
	if err != nil {
		return nil, err
	}
	calls := make(Calls)
	for name, value := range fields {
		var count int64
		if _, err := fmt.Sscanf(value, "calls=%d", &count); err != nil {
			return nil, fmt.Errorf("%v: %s:%s: %w", n, name, value, err)
		}
		calls[strings.TrimPrefix(name, "cmdstat_")] = count
	}
	return calls, nil
}

// CommandStats sums [Node.CommandStats] over the running primaries. Replicas
// are left out because they would count every write again.
func (g *Group) CommandStats(ctx context.Context) (Calls, error) {
	primaries, err := g.Primaries(ctx)
	if err != nil {
		return nil, err
	}
	sum := make(Calls)
	for _, n := range primaries {
		calls, err := n.CommandStats(ctx)
		if err != nil {
			return nil, err
		}
		for name, count := range calls {
			sum[name] += count
		}
	}
	return sum, nil
}

// Keys returns the sorted keys that match pattern on the running primaries.
func (g *Group) Keys(ctx context.Context, pattern string) ([]string, error) {
	primaries, err := g.Primaries(ctx)
	if err != nil {
		return nil, err
	}
	var all []string
	for _, n := range primaries {
		keys, err := n.client.Keys(ctx, pattern).Result()
		if err != nil {
			return nil, fmt.Errorf("%v: KEYS: %w", n, err)
		}
		all = append(all, keys...)
	}
	slices.Sort(all)
	return all, nil
}

// Primaries returns the running nodes that take themselves for primaries.
func (g *Group) Primaries(ctx context.Context) ([]*Node, error) {
	var primaries []*Node
	for _, n := range g.running() {
		info, err := n.Info(ctx, "replication")
		if err != nil {
			return nil, err
		}
		if info["role"] == "master" {
			primaries = append(primaries, n)
		}
	}
	return primaries, nil
}
