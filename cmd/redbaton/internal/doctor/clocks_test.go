package doctor

import (
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// Servers on one machine share its clock, so these readings are made up.
func TestClocksWarnOnlyBeyondTheirDoubt(t *testing.T) {
	const ms = time.Millisecond
	rdb := redis.NewClient(&redis.Options{}) // only its address is read
	defer rdb.Close()
	for name, c := range map[string]struct {
		readings []*reading
		want     []Level // among the servers, if several, and of this host
	}{
		"hidden":        {[]*reading{nil}, []Level{Unknown}},
		"close":         {[]*reading{{0, ms}, {100 * ms, ms}}, []Level{OK, OK}},
		"servers apart": {[]*reading{{400 * ms, ms}, nil, {-400 * ms, ms}}, []Level{Warn, OK}},
		"slow network":  {[]*reading{{0, 300 * ms}, {800 * ms, 300 * ms}}, []Level{OK, OK}},
		"host apart":    {[]*reading{{3 * time.Second, ms}, {3 * time.Second, ms}}, []Level{OK, Warn}},
		"host far on":   {[]*reading{{-time.Hour, ms}}, []Level{Warn}},
	} {
		var nodes []*node
		for _, r := range c.readings {
			nodes = append(nodes, &node{rdb: rdb, clock: r})
		}
		var got []Level
		for _, f := range compareClocks(nodes) {
			got = append(got, f.Level)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: %v, want %v", name, got, c.want)
		}
	}
}
