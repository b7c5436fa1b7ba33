package main

// This file is the part to copy.

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/redbaton/redbaton"
)

var errSoldOut = errors.New("sold out")

type shop struct {
	locks       *redbaton.Client
	db          *sql.DB
	takePayment func(ctx context.Context, left int) // slow
}

// sellLocked lets one process at a time sell.
func (s *shop) sellLocked(ctx context.Context) error {
	return s.locks.Mutex("stock").Do(ctx, s.sell)
}

// sell reads, decides and then writes, which goes wrong if two do it at once.
func (s *shop) sell(ctx context.Context) error {
	var left int
	if err := s.db.QueryRowContext(ctx, `SELECT units FROM stock`).Scan(&left); err != nil {
		return err
	}
	if left == 0 {
		return errSoldOut
	}
	s.takePayment(ctx, left)
	if _, err := s.db.ExecContext(ctx, `UPDATE stock SET units = ?, sold = sold + 1`, left-1); err != nil {
		return err
	}
	fmt.Printf("saw %d left, and sold one\n", left)
	return nil
}
