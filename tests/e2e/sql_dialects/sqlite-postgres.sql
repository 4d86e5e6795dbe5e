SELECT ID, Customers.NAME FROM CUSTOMERS
SELECT top, größe FROM "Odd Table"
SELECT interval FROM "Odd Table" WHERE interval > 7 ORDER BY interval DESC
SELECT id FROM orders UNION SELECT id FROM payments ORDER BY id DESC LIMIT 3 OFFSET 1
SELECT id AS n, status FROM orders UNION ALL SELECT id, method FROM payments ORDER BY 2, n
SELECT * FROM orders NATURAL LEFT JOIN payments
SELECT * FROM orders NATURAL FULL JOIN payments
SELECT * FROM orders RIGHT JOIN payments USING (customer_id)
SELECT o.*, p.* FROM orders o FULL JOIN payments p USING (id)
SELECT * FROM orders FULL JOIN payments USING (id) FULL JOIN customers USING (id)
SELECT c.name, o.id, p.amount FROM customers c LEFT JOIN (orders o JOIN payments p ON p.id = o.id AND p.method = 'card') ON o.customer_id = c.id
SELECT c.name, o.id FROM customers c LEFT JOIN orders o ON o.customer_id = c.id WHERE coalesce(o.qty, 0) = 0
SELECT c.id, c.name, count(o.id) FROM customers c LEFT JOIN orders o ON o.customer_id = c.id GROUP BY c.id ORDER BY c.born
SELECT c.*, count(*) AS n FROM customers c JOIN orders o ON o.customer_id = c.id GROUP BY 1 HAVING c.city <> ''
SELECT name, (SELECT count(*) FROM orders WHERE customer_id = c.id AND c.vip) FROM customers c GROUP BY id
SELECT name, (SELECT sum(total) FROM orders o WHERE o.customer_id = c.id) AS spent FROM customers c ORDER BY (SELECT count(*) FROM payments WHERE customer_id = c.id), id
SELECT id FROM orders o WHERE total = (SELECT max(total) FROM orders WHERE status = o.status)
SELECT id FROM customers c WHERE EXISTS (SELECT 1 FROM (SELECT * FROM orders WHERE customer_id = c.id) x WHERE qty = 5)
SELECT id FROM customers WHERE EXISTS (SELECT 1 FROM orders WHERE name = 'Ada')
SELECT (SELECT max(c.id)) AS most FROM customers c
SELECT * FROM (SELECT c.id, o.qty FROM customers c JOIN orders o ON o.customer_id = c.id) t
VALUES (1, 'a'), (2, 'b')
WITH v (n, word) AS (VALUES (1, 'one'), (2, 'two')) SELECT word, name FROM v JOIN customers ON id = n
SELECT id FROM orders WHERE (id, qty) IN (VALUES (10, 2), (12, 5))
SELECT id FROM orders WHERE (qty, id) > (2, 10)
WITH a AS MATERIALIZED (SELECT * FROM orders), b AS NOT MATERIALIZED (SELECT id FROM a) SELECT * FROM b
WITH RECURSIVE up (id, path) AS (SELECT referrer, name FROM customers WHERE id = 5 UNION SELECT c.referrer, path || '<' || c.name FROM up JOIN customers c ON c.id = up.id) SELECT path FROM up
SELECT id, sum(qty) OVER (ORDER BY qty GROUPS BETWEEN 1 PRECEDING AND CURRENT ROW) FROM orders
SELECT id, sum(qty) OVER (ORDER BY id ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING EXCLUDE CURRENT ROW) AS a, sum(qty) OVER (ORDER BY qty RANGE UNBOUNDED PRECEDING EXCLUDE TIES) AS b FROM orders
SELECT id, ntile(2) OVER w, percent_rank() OVER w, cume_dist() OVER w, nth_value(qty, 2) OVER w FROM orders WINDOW w AS (ORDER BY id) ORDER BY row_number() OVER w DESC
SELECT id, count(*) FILTER (WHERE qty > 2) OVER (ORDER BY id) FROM orders
SELECT name FROM customers WHERE name LIKE '50!%!_%' ESCAPE '!'
SELECT name FROM customers WHERE name LIKE '%\%%' ESCAPE '\'
SELECT c.name FROM customers c WHERE 'Oslo, Norway' LIKE c.city || '%'
SELECT 'a\b', 'a\', 6 & 3, 6 | 3, 1 << 4, 32 >> 2, ~5, 1 + 2 << 1
SELECT id FROM customers WHERE city ISNULL OR referrer NOTNULL AND vip IS TRUE
SELECT id FROM customers WHERE city IS DISTINCT FROM 'Oslo' AND id > 2 OR id = 1
SELECT id FROM customers WHERE (city IS NULL) = (referrer = 1) AND vip IS NOT TRUE
SELECT id FROM customers WHERE city IS NULL = false AND id < 3
SELECT CASE WHEN qty > 2 THEN 'big' END, (qty), qty+1,   qty  *  2, COUNT( * ) OVER () FROM orders
SELECT id FROM orders ORDER BY id LIMIT 1 + 1
SELECT id FROM orders ORDER BY id LIMIT (SELECT count(*) FROM payments)
SELECT current_date > '2020-01-01' AS later
SELECT top.id FROM orders AS top
SELECT id AS name, name AS id FROM customers ORDER BY id
SELECT id, qty, amount FROM orders FULL JOIN payments USING (id)
SELECT id FROM orders GROUP BY id HAVING qty > 2 ORDER BY placed
SELECT DISTINCT qty + 1, status IS DISTINCT FROM 'paid', (SELECT max(id)+1 FROM payments WHERE amount > 0) FROM orders
SELECT 'é' || name,
  length('ü')  +  1, id
  - 1 FROM customers
SELECT p.*, o.* FROM orders o RIGHT JOIN payments p USING (id)
SELECT * FROM customers JOIN orders ON customer_id = customers.id JOIN payments USING (customer_id)
SELECT id, sum(qty) OVER w FROM orders WINDOW w AS (ORDER BY qty GROUPS 1 PRECEDING EXCLUDE GROUP)
SELECT name FROM customers c WHERE id IN (SELECT customer_id FROM orders o LEFT JOIN payments USING (id, customer_id) WHERE c.id = 1)
SELECT id, (SELECT count(*) FROM orders o RIGHT JOIN payments p ON p.id = o.id AND o.customer_id = c.id WHERE o.id IS NULL) AS n FROM customers c
