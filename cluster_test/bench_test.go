package cluster_test

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"
)

// A benchCycle takes and releases a name that nobody else wants.
type benchCycle func(ctx context.Context, name string) error

// benchRates returns the cycles per second of each of cycles. They take turns
// in every iteration, so that the machine's drift falls on all alike.
func benchRates(b *testing.B, goroutines int, cycles ...benchCycle) []float64 {
	perTurn := int64(max(500, 40*goroutines))
	var serial atomic.Int64
	turn := func(cycle benchCycle) time.Duration {
		var g errgroup.Group
		start, last := time.Now(), serial.Load()+perTurn
		for range goroutines {
			g.Go(func() error {
				ctx, cancel := context.WithCancel(b.Context())
				defer cancel()
				for n := serial.Add(1); n <= last; n = serial.Add(1) {
					if err := cycle(ctx, "order:"+strconv.FormatInt(n, 10)); err != nil {
						return err
					}
				}
				return nil
			})
		}
		must(b, g.Wait())
		return time.Since(start)
	}

	for _, cycle := range cycles {
		turn(cycle) // opens connections and loads scripts
	}
	spent := make([]time.Duration, len(cycles))
	for b.Loop() {
		for i, cycle := range cycles {
			spent[i] += turn(cycle)
		}
	}
	b.ReportMetric(0, "ns/op") // an iteration mixes them all
	rates := make([]float64, len(cycles))
	for i, d := range spent {
		rates[i] = float64(int64(b.N)*perTurn) / d.Seconds()
	}
	return rates
}

func benchNoWork(context.Context) error { return nil }

// The mutex, with replica acknowledgement, should reach 3x the usual hand-made lock.
func BenchmarkMutexAgainstSetNX(b *testing.B) {
	s := onCluster(b)
	rdb := s.redis(nil)
	c := s.clientOf(rdb)
	compareAndDelete := redis.NewScript(`if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end return 0`)

	rates := benchRates(b, 256,
		func(ctx context.Context, name string) error { return c.Mutex(name).Do(ctx, benchNoWork) },
		func(ctx context.Context, name string) error {
			key, owner := s.prefix+name, rand.Text()
			if err := rdb.Do(ctx, "set", key, owner, "nx", "px", 30_000).Err(); err != nil {
				return err
			}
			deleted, err := compareAndDelete.Run(ctx, rdb, []string{key}, owner).Bool()
			if err == nil && !deleted {
				return errors.New("the key was gone")
			}
			return err
		})
	b.ReportMetric(rates[0], "mutex-cycles/s")
	b.ReportMetric(rates[1], "setnx-cycles/s")
	b.ReportMetric(rates[0]/rates[1], "mutex/setnx")
}

// Each kind should reach half the mutex's rate.
func BenchmarkUncontendedKinds(b *testing.B) {
	for _, goroutines := range []int{1, 256} {
		b.Run("goroutines="+strconv.Itoa(goroutines), func(b *testing.B) {
			c := onCluster(b).client()
			rates := benchRates(b, goroutines,
				func(ctx context.Context, name string) error { return c.Mutex(name).Do(ctx, benchNoWork) },
				func(ctx context.Context, name string) error { return c.RWMutex(name).RDo(ctx, benchNoWork) },
				func(ctx context.Context, name string) error { return c.RWMutex(name).Do(ctx, benchNoWork) },
				func(ctx context.Context, name string) error { return c.Semaphore(name, 8).Do(ctx, 1, benchNoWork) })
			b.ReportMetric(rates[0], "mutex-cycles/s")
			for i, kind := range []string{"read", "write", "semaphore"} {
				b.ReportMetric(rates[i+1]/rates[0], kind+"/mutex")
			}
		})
	}
}
