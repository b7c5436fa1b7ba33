// Sellstock has three processes sell a limited stock: first without a lock, and
// then with one, whose holder is killed. The selling is in sell.go.
//
// It uses an embedded server unless REDIS_URL is set.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/redbaton/redbaton/examples/internal/fleet"
)

const (
	workers = 3
	units   = 6

	withLock = "with-lock"
)

func main() { fleet.Main(direct, work) }

func direct(ctx context.Context, f *fleet.Fleet) error {
	fmt.Printf("\n%d processes sell %d units WITHOUT the lock.\n", workers, units)
	sold, _, err := sale(ctx, f)
	if err != nil {
		return err
	}
	fmt.Printf("Sold %d of %d: %d too many.\n", sold, units, sold-units)

	fmt.Printf("\n%d processes sell %d units WITH the lock.\n", workers, units)
	sold, killed, err := sale(ctx, f, withLock)
	if err != nil {
		return err
	}
	if err := verify(sold); err != nil {
		return err
	}
	fmt.Printf("OK: sold %d of %d, with %d holder killed.\n", sold, units, killed)
	return nil
}

func sale(ctx context.Context, f *fleet.Fleet, args ...string) (sold, killed int, err error) {
	_, err = f.DB.ExecContext(ctx, `DROP TABLE IF EXISTS stock; CREATE TABLE stock AS SELECT ? AS units, 0 AS sold`, units)
	if err != nil {
		return 0, 0, err
	}
	if killed, err = f.Run(ctx, workers, nil, args...); err != nil {
		return 0, 0, err
	}
	err = f.DB.QueryRowContext(ctx, `SELECT sold FROM stock`).Scan(&sold)
	return sold, killed, err
}

func verify(sold int) error {
	if sold != units {
		return fmt.Errorf("sold %d of %d with the lock", sold, units)
	}
	return nil
}

func work(ctx context.Context, w *fleet.Worker) (err error) {
	locked := slices.Contains(os.Args[1:], withLock)
	s := &shop{locks: w.Locks, db: w.DB, takePayment: func(ctx context.Context, left int) {
		if locked && left == units/2 {
			fleet.HangOnce(ctx, fmt.Sprintf("saw %d left, and hangs, holding the lock", left))
		}
		time.Sleep(100 * time.Millisecond)
	}}
	sell := s.sell
	if locked {
		sell = s.sellLocked
	}
	for err == nil {
		err = sell(ctx)
	}
	if errors.Is(err, errSoldOut) {
		return nil
	}
	return err
}
