package com.example.billing;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.security.MessageDigest;
import java.time.LocalDate;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.format.annotation.DateTimeFormat;
import org.springframework.http.HttpStatus;
import org.springframework.http.ResponseEntity;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestHeader;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;

/** What was a {@code @Scheduled} method. The agent beside this replica calls it, as jobs.yaml says. */
@RestController
public class SettlementJobs {
    /** The service's own work. */
    public interface Ledger {
        /**
         * Settles the day's orders whose id modulo {@code shards} is {@code shard}, and counts them. In the same
         * transaction it records {@code key}, and does nothing if that is there already.
         */
        int settle(LocalDate day, int shard, int shards, String key);
    }

    private final Ledger ledger;
    private final byte[] expected;

    public SettlementJobs(Ledger ledger, @Value("${jobs.token}") String token) {
        this.ledger = ledger;
        this.expected = ("Bearer " + token.strip()).getBytes(UTF_8);
    }

    /** Answers when the work is done: 2xx is success, an exception's 500 spends a retry, and the body is the output. */
    @PostMapping("/internal/settle")
    public ResponseEntity<String> settle(
            @RequestHeader(name = "Authorization", defaultValue = "") String authorization,
            @RequestHeader(name = "Idempotency-Key") String key,
            @RequestHeader(name = "Belfry-Shard-Index") int shard,
            @RequestHeader(name = "Belfry-Shard-Count") int shards,
            @RequestParam(name = "day") @DateTimeFormat(iso = DateTimeFormat.ISO.DATE) LocalDate day) {
        // The service's other callers can reach this port too.
        if (!MessageDigest.isEqual(expected, authorization.getBytes(UTF_8))) {
            return ResponseEntity.status(HttpStatus.FORBIDDEN).body("The jobs token is wrong.\n");
        }
        return ResponseEntity.ok("Settled " + ledger.settle(day, shard, shards, key) + " orders of " + day + ".\n");
    }
}
