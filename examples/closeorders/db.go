package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"
)

const (
	// Orders up to this number are overdue. Of the two after them, one is paid
	// and one is new.
	overdue = 12
	perTick = 4

	timeToPay = 2 * time.Hour
)

// No constraint keeps an order from being returned twice: only the lock and the fence do.
const schema = `
CREATE TABLE orders (id INTEGER PRIMARY KEY, quantity INTEGER, placed INTEGER, status TEXT, fence INTEGER DEFAULT 0);
CREATE TABLE returns (order_id INTEGER);
CREATE TABLE stock (units INTEGER);
INSERT INTO stock VALUES (0)`

func seed(ctx context.Context, db *sql.DB) error {
	_, err := db.ExecContext(ctx, schema)
	for id := 1; id <= overdue+2 && err == nil; id++ {
		placed, status := time.Now().Add(-timeToPay-time.Hour), "unpaid"
		switch id {
		case overdue + 1:
			status = "paid"
		case overdue + 2:
			placed = time.Now()
		}
		_, err = db.ExecContext(ctx, `INSERT INTO orders (id, quantity, placed, status) VALUES (?, ?, ?, ?)`, id, 1+id%3, placed.Unix(), status)
	}
	return err
}

// overdueOrders returns one tick's share of the orders to close.
func overdueOrders(ctx context.Context, db *sql.DB, now time.Time) (ids []int, err error) {
	rows, err := db.QueryContext(ctx, `SELECT id FROM orders WHERE status = 'unpaid' AND placed < ? ORDER BY id LIMIT ?`, now.Add(-timeToPay).Unix(), perTick)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var id int
		if err := rows.Scan(&id); err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	return ids, rows.Err()
}

// verify checks the outcome from the database alone, and returns the units in stock.
func verify(ctx context.Context, db *sql.DB) (units int, err error) {
	var wrong sql.NullString
	var owed int
	err = db.QueryRowContext(ctx, `
		WITH result AS (SELECT *, (SELECT count(*) FROM returns WHERE order_id = id) AS times FROM orders)
		SELECT
			(SELECT group_concat(format('order %d is %s and was returned %d times', id, status, times), '; ')
				FROM result WHERE (status = 'closed') != (id <= ?1) OR times != (id <= ?1)),
			(SELECT sum(quantity) FROM orders WHERE id <= ?1),
			(SELECT units FROM stock)`, overdue).Scan(&wrong, &owed, &units)
	switch {
	case err != nil:
		return 0, err
	case wrong.Valid:
		return 0, errors.New(wrong.String)
	case units != owed:
		return 0, fmt.Errorf("%d units are in stock, but the closed orders had %d", units, owed)
	}
	return units, nil
}
