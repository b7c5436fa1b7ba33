package rjob_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/redbaton/redbaton"
	"github.com/redbaton/redbaton/redbatontest"
	"github.com/redbaton/redbaton/rjob"
)

// connect stands for redbaton.Open with the address of a real Redis.
func connect() (rb *redbaton.Client, disconnect func()) {
	server, err := redbatontest.Start()
	if err != nil {
		log.Fatal(err)
	}
	if rb, err = redbaton.Open(context.Background(), server.Addr()); err != nil {
		log.Fatal(err)
	}
	return rb, func() {
		rb.Close(context.Background())
		server.Close()
	}
}

// Every instance of a service runs this, and each tick runs on one of them.
func ExampleJob() {
	rb, disconnect := connect()
	defer disconnect()
	ctx, stop := context.WithCancel(context.Background()) // in a service, signal.NotifyContext
	defer stop()

	job, err := rb.Job("close-orders", "@every 100ms", func(context.Context, time.Time) error {
		fmt.Println("closing overdue orders")
		stop()
		return nil
	}, rjob.WithTimeout(time.Minute))
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(job.Run(ctx))
	// Output:
	// closing overdue orders
	// context canceled
}

// Another scheduler calls every instance with the time that the tick was due.
func ExampleJob_RunTick() {
	rb, disconnect := connect()
	defer disconnect()
	ctx := context.Background()

	job, err := rb.Job("send-report", "@daily", func(_ context.Context, tick time.Time) error {
		fmt.Println("sending the report of", tick.Format(time.DateOnly))
		return nil
	})
	if err != nil {
		fmt.Println(err)
		return
	}
	due := time.Date(2025, time.March, 1, 0, 0, 0, 0, time.UTC)
	fmt.Println(job.RunTick(ctx, due))
	fmt.Println(job.RunTick(ctx, due))

	status, err := job.Status(ctx)
	fmt.Println(status.LastTick, status.Outcome, err)
	// Output:
	// sending the report of 2025-03-01
	// true <nil>
	// false <nil>
	// 2025-03-01 00:00:00 +0000 UTC succeeded <nil>
}

// A payment provider delivers the same callback twice.
func Example_once() {
	rb, disconnect := connect()
	defer disconnect()

	for range 2 {
		ran, err := rb.Once(context.Background(), "payment:42", 24*time.Hour, func(context.Context) error {
			fmt.Println("marking the order as paid")
			return nil
		})
		switch {
		case errors.Is(err, redbaton.ErrInProgress):
			fmt.Println("409: ask again later")
		case err != nil:
			fmt.Println("500:", err)
		case ran:
			fmt.Println("200")
		default:
			fmt.Println("200: already done")
		}
	}
	// Output:
	// marking the order as paid
	// 200
	// 200: already done
}

// One instance at a time relays an outbox. The others wait in Lead.
func Example_lead() {
	rb, disconnect := connect()
	defer disconnect()

	outbox := []string{"order placed", "order paid"}
	err := rb.Lead(context.Background(), "relay", func(ctx context.Context) error {
		// ctx ends if the lead is lost. The function is called again in the next term.
		for ; len(outbox) > 0 && ctx.Err() == nil; outbox = outbox[1:] {
			fmt.Println("relaying:", outbox[0])
		}
		return ctx.Err()
	})
	fmt.Println("resigned:", err)
	// Output:
	// relaying: order placed
	// relaying: order paid
	// resigned: <nil>
}
