package cluster_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"go.uber.org/goleak"

	"github.com/redbaton/redbaton"
	"github.com/redbaton/redbaton/internal/testbed"
	"github.com/redbaton/redbaton/internal/testbed/history"
)

// A faultLog is the witness of a whole run.
type faultLog struct {
	mu        sync.Mutex
	holds     []*history.Hold
	grants    map[string]int           // by workload
	latest    map[string]time.Duration // grant, by workload and tag, and by "client N"
	anomalies []string
	faults    []faultSpan
}

func newFaultLog() *faultLog {
	return &faultLog{grants: map[string]int{}, latest: map[string]time.Duration{}}
}

type faultSpan struct {
	name, tag    string
	began, ended time.Duration
	err          error
}

func (l *faultLog) granted(work string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.latest[work] = history.Now()
}

// ended counts h as a grant unless work is empty, as for a multi-lock's other members.
func (l *faultLog) ended(work string, h *history.Hold) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holds, l.latest[work] = append(l.holds, h), max(l.latest[work], h.Start)
	client := "client " + strconv.Itoa(int(h.Client))
	l.latest[client] = max(l.latest[client], h.Start)
	if name, _, _ := strings.Cut(work, "{"); name != "" {
		l.grants[name]++
	}
}

func (l *faultLog) anomaly(text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.anomalies = append(l.anomalies, text)
}

func (l *faultLog) struck(name, tag string, began time.Duration, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.faults = append(l.faults, faultSpan{name, tag, began, history.Now(), err})
}

// awaitGrants waits until each of works has had a grant since the given time.
func (l *faultLog) awaitGrants(ctx context.Context, since time.Duration, works ...string) error {
	return testbed.Poll(ctx, func(context.Context) error {
		l.mu.Lock()
		defer l.mu.Unlock()
		if stuck := slices.DeleteFunc(slices.Clone(works), func(w string) bool { return l.latest[w] > since }); len(stuck) > 0 {
			return fmt.Errorf("no grant for %v", stuck)
		}
		return nil
	})
}

// childLock is held by the child process whenever it can get it.
const childLock = "child"

// A testimony is one line from the child process.
type testimony struct {
	Work    string
	Hold    *history.Hold
	Anomaly string
}

// hear takes in the child's lines until it ends.
func (l *faultLog) hear(lines <-chan string) {
	for line := range lines {
		var t testimony
		switch err := json.Unmarshal([]byte(line), &t); {
		case err != nil:
			l.anomaly("the child printed: " + line)
		case t.Hold != nil:
			l.ended(t.Work, t.Hold)
		default:
			l.anomaly(t.Anomaly)
		}
	}
}

// A printingWitness is the witness in the child process.
type printingWitness struct {
	mu  sync.Mutex
	out *bufio.Writer
}

func (*printingWitness) granted(string) {}

func (w *printingWitness) ended(work string, h *history.Hold) {
	w.print(testimony{Work: work, Hold: h})
}

func (w *printingWitness) anomaly(text string) { w.print(testimony{Anomaly: text}) }

func (w *printingWitness) print(t testimony) {
	w.mu.Lock()
	defer w.mu.Unlock()
	_ = json.NewEncoder(w.out).Encode(t) // flush reports a failure
}

func (w *printingWitness) flush() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.out.Flush()
}

// faultChildRole plays every workload until SIGTERM, and then looks for
// goroutines that its client has left. Its arguments are the seed and the pause.
var faultChildRole = defineRole("faults", func(ctx context.Context, open func(...redbaton.Option) (*redbaton.Client, error), args []string) error {
	seed, seedErr := strconv.ParseUint(args[0], 10, 64)
	pause, pauseErr := time.ParseDuration(args[1])
	working, stop := signal.NotifyContext(ctx, syscall.SIGTERM)
	defer stop()
	before := goleak.IgnoreCurrent()
	c, err := open(redbaton.WithWatchdog(faultLease), redbaton.WithLogger(slog.New(slog.DiscardHandler)))
	if err := errors.Join(seedErr, pauseErr, err); err != nil {
		return err
	}

	w := &printingWitness{out: bufio.NewWriter(os.Stdout)}
	var wg sync.WaitGroup
	wg.Go(func() { playAll(working, c, w, childID, seed, pause) })
	wg.Go(func() {
		for linger(working, 20*time.Millisecond) {
			_ = w.flush() // a failure shows again at the end
		}
	})
	a := &actor{Client: c, witness: w, id: childID, work: "occupy"}
	for working.Err() == nil {
		a.occupy(working, childLock)
	}
	wg.Wait()
	return errors.Join(w.flush(), c.Close(ctx), testbed.Poll(ctx, func(context.Context) error { return goleak.Find(before) }))
})
