//go:build unix

package main

import (
	"net"
	"os/exec"
	"slices"
	"testing"
	"time"
)

// BenchmarkRunAgainstPing reports the median time of "redbaton run n -- true" as
// a multiple of that of "redis-cli ping". The two take turns, so that a change in
// the machine's load affects both.
func BenchmarkRunAgainstPing(b *testing.B) {
	host, port, _ := net.SplitHostPort(server.Addr())
	commands := [][]string{
		{binary, "--redis", server.Addr(), "run", "n", "--", "true"},
		{"redis-cli", "-h", host, "-p", port, "ping"},
	}
	var times [2][]time.Duration
	for b.Loop() {
		for i, args := range commands {
			cmd := exec.Command(args[0], args[1:]...)
			start := time.Now()
			if err := cmd.Run(); err != nil {
				b.Fatal(args, err)
			}
			times[i] = append(times[i], time.Since(start))
		}
	}
	median := func(ds []time.Duration) float64 { return slices.Sorted(slices.Values(ds))[len(ds)/2].Seconds() * 1000 }
	run, ping := median(times[0]), median(times[1])
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(run, "run-ms")
	b.ReportMetric(ping, "ping-ms")
	b.ReportMetric(run/ping, "x-ping")
}
