// go_checks CHECK
// Uses the device from Go, whose runtime makes its own system calls, has its own signal handlers
// and stacks, and moves a goroutine from thread to thread. Each check has a QP send to itself.
package main

/*
#cgo LDFLAGS: -libverbs
#include <infiniband/verbs.h>

// cgo reaches neither macros nor unions.
static struct ibv_mr* reg_mr(struct ibv_pd* pd, uintptr_t start, size_t size) {
  return ibv_reg_mr(pd, (void*)start, size, IBV_ACCESS_LOCAL_WRITE);
}

static int post(struct ibv_qp* qp, struct ibv_mr* from, struct ibv_mr* to) {
  struct ibv_sge in = {(uintptr_t)to->addr, to->length, to->lkey};
  struct ibv_sge out = {(uintptr_t)from->addr, from->length, from->lkey};
  struct ibv_recv_wr receive = {.sg_list = &in, .num_sge = 1}, *bad_receive;
  struct ibv_send_wr send = {.sg_list = &out, .num_sge = 1, .opcode = IBV_WR_SEND}, *bad_send;
  return ibv_post_recv(qp, &receive, &bad_receive) || ibv_post_send(qp, &send, &bad_send);
}
*/
import "C"

import (
	"bytes"
	"fmt"
	"log"
	"math/rand"
	"os"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"
	"unsafe"
)

const (
	size   = 256 << 10
	rounds = 100
)

// For a C function, `err` is errno. Many bindings take that for a failure, whatever the result.
func must[T any](result T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return result
}

func zero(result C.int, err error) {
	if must(result, err) != 0 {
		log.Panic("a verb returned ", result)
	}
}

type loop struct {
	pd      *C.struct_ibv_pd
	channel *C.struct_ibv_comp_channel
	cq      *C.struct_ibv_cq
	qp      *C.struct_ibv_qp
}

func open() loop {
	devices, err := C.ibv_get_device_list(nil)
	context, err := C.ibv_open_device(*must(devices, err))
	pd, err := C.ibv_alloc_pd(must(context, err))
	channel, err := C.ibv_create_comp_channel(must(pd, err).context)
	cq, err := C.ibv_create_cq(context, 4, nil, must(channel, err), 0)
	qp, err := C.ibv_create_qp(pd, &C.struct_ibv_qp_init_attr{
		send_cq: must(cq, err), recv_cq: cq, qp_type: C.IBV_QPT_RC, sq_sig_all: 1,
		cap: C.struct_ibv_qp_cap{max_send_wr: 1, max_recv_wr: 1, max_send_sge: 1, max_recv_sge: 1}})
	attr := C.struct_ibv_qp_attr{port_num: 1, path_mtu: C.IBV_MTU_1024,
		dest_qp_num: must(qp, err).qp_num, timeout: 20, retry_cnt: 7,
		ah_attr: C.struct_ibv_ah_attr{is_global: 1, port_num: 1}}
	result, err := C.ibv_query_gid(context, 1, 0, &attr.ah_attr.grh.dgid)
	zero(result, err)
	for _, mask := range []C.int{
		C.IBV_QP_PKEY_INDEX | C.IBV_QP_PORT | C.IBV_QP_ACCESS_FLAGS,
		C.IBV_QP_AV | C.IBV_QP_PATH_MTU | C.IBV_QP_DEST_QPN | C.IBV_QP_RQ_PSN |
			C.IBV_QP_MAX_DEST_RD_ATOMIC | C.IBV_QP_MIN_RNR_TIMER,
		C.IBV_QP_TIMEOUT | C.IBV_QP_RETRY_CNT | C.IBV_QP_RNR_RETRY | C.IBV_QP_SQ_PSN |
			C.IBV_QP_MAX_QP_RD_ATOMIC} {
		attr.qp_state++
		result, err := C.ibv_modify_qp(qp, &attr, C.IBV_QP_STATE|mask)
		zero(result, err)
	}
	return loop{pd, channel, cq, qp}
}

func (l loop) register(memory []byte) *C.struct_ibv_mr {
	mr, err := C.reg_mr(l.pd, C.uintptr_t(uintptr(unsafe.Pointer(&memory[0]))), size)
	return must(mr, err)
}

// Returns whether both ends of the send succeeded. It calls `wait` whenever the CQ is empty.
func (l loop) send(from, to *C.struct_ibv_mr, wait func()) bool {
	result, err := C.post(l.qp, from, to)
	zero(result, err)
	succeeded := true
	for left := 2; left > 0; {
		result, err := C.ibv_req_notify_cq(l.cq, 0)
		zero(result, err)
		var wc C.struct_ibv_wc
		if count, err := C.ibv_poll_cq(l.cq, 1, &wc); must(count, err) == 0 {
			wait()
			continue
		}
		succeeded = succeeded && wc.status == C.IBV_WC_SUCCESS
		left--
	}
	return succeeded
}

// Returns false if the channel does not block, and has no event.
func (l loop) takeEvent() bool {
	var cq *C.struct_ibv_cq
	var context unsafe.Pointer
	result, err := C.ibv_get_cq_event(l.channel, &cq, &context)
	if result != 0 && err == syscall.EAGAIN {
		return false
	}
	zero(result, err)
	C.ibv_ack_cq_events(cq, 1)
	return true
}

// The buffers lie in Go's heap, while the collector runs and gives the rest back to the kernel.
func (l loop) transfer(wait func()) {
	out, in := make([]byte, size), make([]byte, size)
	from, to := l.register(out), l.register(in)
	random := rand.New(rand.NewSource(1))
	for range rounds {
		random.Read(out)
		if !l.send(from, to, wait) || !bytes.Equal(in, out) {
			log.Panic("a message did not arrive whole")
		}
		debug.FreeOSMemory()
	}
}

// SIGURG is how Go preempts. Its handler restarts calls, so no verb may fail with EINTR.
func keepSignalling() {
	for {
		for _, task := range must(os.ReadDir("/proc/self/task")) {
			var thread int
			fmt.Sscan(task.Name(), &thread)
			syscall.Tgkill(os.Getpid(), thread, syscall.SIGURG)
		}
		time.Sleep(100 * time.Microsecond)
	}
}

func checkOwnFaultPanics() {
	defer func() { _ = recover().(runtime.Error) }()
	var nowhere *int
	fmt.Println(*nowhere)
}

var checks = map[string]func(loop){
	"polling": func(l loop) {
		go keepSignalling()
		l.transfer(runtime.Gosched)
	},
	"blocking": func(l loop) {
		go keepSignalling()
		l.transfer(func() { l.takeEvent() })
	},
	// The netpoller is told only of edges.
	"netpoller": func(l loop) {
		must(0, syscall.SetNonblock(int(l.channel.fd), true))
		file := os.NewFile(uintptr(l.channel.fd), "channel")
		must(0, file.SetReadDeadline(time.Now().Add(time.Minute)))
		raw := must(file.SyscallConn())
		l.transfer(func() { must(0, raw.Read(func(uintptr) bool { return l.takeEvent() })) })
	},
	// uroce does not see the pages go, so its own access faults. That must not reach Go's handler.
	"faults": func(l loop) {
		l.transfer(checkOwnFaultPanics)
		checkOwnFaultPanics()
		gone := must(syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE,
			syscall.MAP_PRIVATE|syscall.MAP_ANON))
		mr := l.register(gone)
		// Unlike munmap, this leaves no gap that another thread could fill.
		syscall.Syscall6(syscall.SYS_MMAP, uintptr(mr.addr), size, syscall.PROT_NONE,
			syscall.MAP_PRIVATE|syscall.MAP_ANON|syscall.MAP_FIXED, 0, 0)
		if l.send(mr, mr, runtime.Gosched) {
			log.Panic("a send from unmapped memory succeeded")
		}
		checkOwnFaultPanics()
	},
}

func main() {
	checks[os.Args[1]](open())
	fmt.Println("checked", rounds*size, "bytes")
}
