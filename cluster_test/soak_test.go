package cluster_test

import (
	"cmp"
	"flag"
	"math/rand/v2"
	"testing"
	"time"
)

var soakFor = flag.Duration("soak", 0, "how long TestSoak lets faults strike")

// TestSoak is the two short fault runs at full speed, for as long as -soak says.
// The run that checks tokens alone adds a tenth to that.
func TestSoak(t *testing.T) {
	if *soakFor <= 0 {
		t.Skip("run by `make soak`")
	}
	seed := cmp.Or(*faultSeed, rand.Uint64())
	lasting := func(d time.Duration, least int) func(int) bool {
		end := time.Now().Add(d)
		return func(rounds int) bool { return rounds < least || time.Now().Before(end) }
	}
	t.Run("promises", func(t *testing.T) {
		f := startFaults(t, seed, 0)
		f.advanceTokens()
		f.play(survivableFaults(), lasting(*soakFor, 1))
		f.checkAll()
	})
	t.Run("tokens alone", func(t *testing.T) {
		f := startFaults(t, seed, 0)
		f.play(excludedFaults, lasting(*soakFor/10, len(excludedFaults)))
		f.checkTokens()
	})
}
