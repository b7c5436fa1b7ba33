package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/redbaton/redbaton"
	"github.com/redbaton/redbaton/internal/testbed"
)

// churnRole runs nested cycles on ever new names, in a process whose heap,
// goroutines and files are its own.
var churnRole = defineRole("churn", func(ctx context.Context, open func(...redbaton.Option) (*redbaton.Client, error), _ []string) error {
	const workers, rounds = 50, 60
	goroutines, files := goleak.IgnoreCurrent(), openFileCount()
	c, err := open()
	if err != nil {
		return err
	}
	// The contexts outlive the cycles, as a server's do.
	root, h, err := c.Mutex("root").Lock(ctx)
	if err != nil {
		return err
	}
	var warm int64
	for pass, rounds := range []int{rounds / 4, rounds} {
		err := inParallel(workers, func(i int) (err error) {
			for round := 0; round < rounds && err == nil; round++ {
				l := []holdKind{mutexHolds, readHolds}[i%2].open(c, fmt.Sprint(pass, i, round))
				err = l.Do([]context.Context{ctx, root}[round%2], func(ctx context.Context) error { return l.Do(ctx, noWork) })
			}
			return err
		})
		if err != nil {
			return err
		}
		if pass == 0 {
			warm = heapObjectCount()
		}
	}
	err = testbed.Poll(ctx, func(context.Context) error {
		// One object for each cycle would be twice this.
		if grown := heapObjectCount() - warm; grown > workers*rounds/2 {
			return fmt.Errorf("%d cycles left %d objects on the heap", workers*rounds, grown)
		}
		return nil
	})
	if err := errors.Join(err, h.Release(ctx), c.Close(ctx), goleak.Find(goroutines)); err != nil {
		return err
	}
	if now := openFileCount(); now > files {
		return fmt.Errorf("%d files are open, %d were before", now, files)
	}
	fmt.Println("nothing is left")
	return nil
})

func heapObjectCount() int64 {
	// The second collection empties the sync.Pools.
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapObjects)
}

func openFileCount() int {
	files, err := os.ReadDir("/dev/fd")
	if err != nil {
		panic(err)
	}
	return len(files)
}

// It is not parallel, because it keeps a core busy.
func TestCyclesLeaveNoMemoryGoroutinesOrConnections(t *testing.T) {
	x := newTrial(t, onCluster(t), mutexHolds)
	x.process(churnRole).expect("nothing is left")
	x.clean()
}

func TestRenewalEndsWithTheLastRelease(t *testing.T) {
	tryOnCluster(t, func(x *trial) {
		l, proxy := x.faulty(trialLease)
		theirs := x.take(x.rival())
		call := x.join(x.ctx, l, 1)
		x.release(theirs)
		outer := x.granted(call)
		if x.reenters() {
			x.release(x.takeVia(outer.ctx, l, 0))
		}
		x.release(outer)
		renewals := tapRequests(proxy, x.sends(aRenewal))
		time.Sleep(trialLease)
		if n := renewals.count(); n > 1 { // one may have been under way
			x.Errorf("%d renewals followed the release", n)
		}
		x.clean()
	}, allHolds...)
}
