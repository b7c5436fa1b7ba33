// Command consumer stands for a user's program, in a module of its own.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/redbaton/redbaton"
)

func main() {
	ctx := context.Background()
	rb, err := redbaton.Open(ctx, os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	defer rb.Close(ctx)
	err = rb.Mutex("order:42").Do(ctx, func(context.Context) error {
		fmt.Println("locked")
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
}
